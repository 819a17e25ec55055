"""Small real data sets that ship with the package, and simulators. None needs a network."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
