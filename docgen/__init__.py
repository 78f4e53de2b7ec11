"""Writes the manual's reference pages from the code. Run `python -m docgen` after changing a key or an option.

A key's meaning is the string under it in its schema, and an option's is its help. `openings/` has each page's start.
"""
