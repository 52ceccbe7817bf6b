"""Convert robot memory benchmarks, keep their answers apart, and serve history windows."""

import lazy_loader

__version__ = "0.1.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that a policy server does not
# pay for `datasets` or PyAV.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
