"""Runs a whole federation on one clock in memory, on the same state machines as a deployed one.

It imports both sides' `protocol`, the site's training, and `trained` for its figures. Start with `run`.
"""
