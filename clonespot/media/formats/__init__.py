"""Format-specific decoding, header repair and damage detection for images."""
