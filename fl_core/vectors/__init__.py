"""A model or an update as one flat vector: its layout, its grid, its packed bits and its file.

It imports `job` and `base`, and works in NumPy, and in Numba's `kernels` for long vectors.
Start with `codec`.
"""
