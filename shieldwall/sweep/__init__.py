"""A grid of simulations over settings and seeds, from one file.

It imports `simulation`. Start with `grid`, and then read `runner`.
"""
