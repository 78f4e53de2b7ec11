"""What works on a finished model: evaluating it, attacking it, predicting with it and exporting it.

It reads a model file, and needs no coordinator and no daemon. Start with `evaluating`.
`at_home` has what trains it further, or trains its rival, on one site's records.
"""
