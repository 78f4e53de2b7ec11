"""What the tests and the benchmarks share, so that neither imports the other. It is not installed.

`toy` runs a federation in memory, and `federation` runs a real one on loopback. Start with those.
It may import the product, and nothing in the product imports it.
"""
