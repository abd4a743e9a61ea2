"""Tensor, image and geometry primitives, with their CPU fast paths."""
