"""Photos as sites keep them: finding, decoding and caching.

It imports `dataset` and `tables.spreadsheets`, and never torch. Start with `photos`.
"""
