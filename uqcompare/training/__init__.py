"""One trainer for a stack of networks.

``loop.train`` lets a step rule (``adam``, ``levenberg``) move the parameters on an ``objective``,
and one of the ``collectors`` decide which iterates to keep and when to stop. ``setup`` puts them
together as the ``settings`` say.
"""
