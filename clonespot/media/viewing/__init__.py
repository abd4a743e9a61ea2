"""Pixels and geometry for displaying a stored frame: tiles, outlines and aligned regions."""
