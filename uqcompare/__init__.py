"""How far to trust a neural network's prediction.

Names load on first use, so that metrics and calibrators never import torch.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
