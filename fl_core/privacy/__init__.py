"""Differential privacy: the noise, the record of what was released, and the ε that it cost.

It imports no torch and no data. Start with `mechanisms`, and then read `charges` and `accountant`.
"""
