"""The job file: its keys, their defaults, and the checks that need only the file.

It imports only `base`. Whether a job can do what it says is for `fl_core.review`. Start with `schema`.
"""
