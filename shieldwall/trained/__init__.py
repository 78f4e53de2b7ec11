"""What works on a finished model: evaluating it, attacking it, predicting with it and exporting it.

It reads a model file, and needs no coordinator and no daemon. Start with `evaluating`.
"""
