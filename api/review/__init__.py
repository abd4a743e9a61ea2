"""The moderators' review pages. They load no resources from other hosts."""
