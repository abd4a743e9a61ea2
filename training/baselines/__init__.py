"""The training recipes of the published baseline models."""
