"""Photos and scans as sites keep them: finding, decoding and caching.

It imports `dataset` and `tables`, and never torch. Start with `photos`, which lists them, and then read `framing`.
"""
