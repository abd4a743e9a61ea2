"""Generators of synthetic training images with per-pixel ground truth."""
