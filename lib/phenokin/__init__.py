"""Phenotypes and patient similarity from health records."""

import lazy_loader

__version__ = "0.3.0"

# __init__.pyi lists the public names. Each loads on first use, which keeps the import fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
