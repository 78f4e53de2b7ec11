"""One reader for each layout of data on disk. NumPy only."""
