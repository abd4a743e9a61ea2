"""Numba kernels for one image on a CPU. Each has a batched torch counterpart in `ops`.

The kernels have explicit signatures, so they are compiled on import and not during a job, and they
are cached on disk. They do not check bounds: their callers in `ops` guarantee them.
"""
