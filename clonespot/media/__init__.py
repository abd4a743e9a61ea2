"""Decode files to pixels, and render findings as masks and overlays."""
