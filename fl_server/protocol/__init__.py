"""The coordinator's state machines: a job, a round of that job, and one group's sum in that round.

They do no I/O, read no clock and load no torch. They import `strategy` and `records`. Start with `coordinator`.
"""
