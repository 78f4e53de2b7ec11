"""A grid of simulations over settings and seeds, from one file."""
