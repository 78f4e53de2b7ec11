"""PIRF and NGPA, as terms that local training adds to its loss."""
