"""Studies: a file of settings becomes a grid of runs, which a runner trains and a store keeps."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
