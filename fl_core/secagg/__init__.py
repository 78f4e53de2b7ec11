"""Secure aggregation: double masking (Bonawitz et al., 2017) on the complete graph of a group."""
