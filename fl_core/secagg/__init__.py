"""The cryptography of secure aggregation: double masking (Bonawitz et al., 2017), and homomorphic sums.

It imports `wire` for the messages that it signs. The steps are in each side's `protocol`. Start with `group`.
"""
