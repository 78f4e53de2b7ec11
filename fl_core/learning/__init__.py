"""Data, models, attacks and metrics. Only this part of `fl_core` may import torch."""
