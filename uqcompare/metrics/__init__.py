"""Metrics for anyone's predictions, accumulated in float64. None of them imports torch.

Most are called as ``metric(y, p)``, where ``p`` is a predictive distribution or an array of class
probabilities. :mod:`uqcompare.metrics.per_row` has the scores before they are averaged.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
