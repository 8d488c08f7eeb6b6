"""Spares a command that plays a job the costs of starting which do nothing for it."""

import atexit
import gc
import os
import sys
from importlib import import_module

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # At Python's 700, a kind's imports cause hundreds of them.
# An idle thread of OpenBLAS spins for two to this power of cycles, and then sleeps. At the default
# of 28, each core spends about a tenth of a second on that as soon as NumPy is imported.
_BLAS_SPIN_EXPONENT = "20"


def quickly() -> None:
    """Import what plays a job. This changes the whole process, so only commands call it."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _BLAS_SPIN_EXPONENT)
    # Modules' objects last as long as the process, so the collector need never go through them.
    gc.disable()
    _keep_arrow_from_pandas()
    import_module("hanse.api.running")
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    atexit.register(gc.freeze)  # Otherwise Python ends by going through all that is left.


def _keep_arrow_from_pandas() -> None:
    """Arrow imports pandas, if it is installed, only to ask whether its first list is a Series.

    A command is given no data frame. So pandas is hidden while Arrow looks, which it does once.
    Whatever else asks for pandas still gets it.
    """
    if "pandas" in sys.modules:
        return
    import pyarrow

    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    try:
        pyarrow.array([0]).to_numpy()
    finally:
        sys.meta_path.remove(finder)


class _WithoutPandas:
    """A finder of modules, under which pandas seems not to be installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
