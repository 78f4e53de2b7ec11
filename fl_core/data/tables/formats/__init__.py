"""The files that a table may be saved as. Each format gives a `Grid`.

It imports `grid` and `rows`, and knows nothing of jobs. Start with `table`, which tells the formats apart.
"""
