"""The sections of a job file, each with the checks that need no other section.

They import `base`, and never the whole job. `fields` has what they share, and `privacy` is a short example.
"""
