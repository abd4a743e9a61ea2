"""The papers' evaluation protocols, for any model on any labeled image dataset."""
