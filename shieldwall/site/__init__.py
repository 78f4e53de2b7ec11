"""Puts a site's daemon together from its folder, its policy and its data, and checks that it would work.

It imports `fl_client`, and nothing of the coordinator. Start with `daemon`.
"""
