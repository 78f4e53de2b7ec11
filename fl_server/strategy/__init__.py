"""The coordinator's mathematics, as plain functions: whom to call, whom to believe, and how far to step.

It imports `records`, and does no I/O. Start with `screening`, and then read `rules`.
"""
