"""The rules that combine the groups' means into one step. Each is a function from `Candidates` to a `Combination`.

Start with `rule`. A new one is a file here, a case in `table`, and its traits in the job's `aggregation` section.
"""
