"""PIRF and NGPA, as terms that local training adds to its loss.

They import their mathematics from `fl_core.learning.few_samples`. Start with `batch`, which says what a term is given.
"""
