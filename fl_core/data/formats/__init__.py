"""One reader for each layout in which arrays are published, such as IDX or CIFAR's batches.

Each imports `dataset`, and no other reader. Start with `table`, which lists them.
"""
