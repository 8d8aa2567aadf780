"""Reward distributions, in the natural parameter z = x·theta. `glbjax.protocol.Family` is the base for another."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
