"""From a site's files to labelled records, and from one data set to several sites' shares.

It imports `job` and `base`, and never torch. Start with `readers`, which follows a description,
and `layouts`. Then read `sources` and `dataset`.
"""
