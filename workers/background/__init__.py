"""I/O-bound work that needs no model: downloads, webhook deliveries and media deletion."""
