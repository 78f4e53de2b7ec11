"""The site's state machines: what it agrees to, what it pays, and what it sends.

They do no I/O, read no clock and load no torch, and they import only `fl_core`. Start with `participant`, then read
`budget` and `turn`.
"""
