"""Reports that stand alone as one file: a simulation's, and each site's privacy.

They import the charts and the templates, and need no running coordinator. Start with `run_report`.
"""
