"""The implementation of `clonespot up`: the whole service on one host."""
