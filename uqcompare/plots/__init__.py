"""Plots. Each takes an ``ax`` to draw on, makes one if given none, and returns it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
