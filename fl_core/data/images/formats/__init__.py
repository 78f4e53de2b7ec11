"""The files that an image may be saved as. Each format gives a file's `Header`, and its `Slices` through a window.

pydicom and NiBabel are an extra, and are imported only once such a file is met. Start with `table`.
"""
