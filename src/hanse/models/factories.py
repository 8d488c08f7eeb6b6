"""The only place where a name such as "my_models:make" leads to an import."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any


def call(name: str, folder: Path | None, **offered: object) -> Any:
    """Import "module:function", and call it with those of the offered arguments that it names.

    The caller must have checked that this machine's owner allows the name. The module may be
    installed, or lie in `folder`.
    """
    module, _, function = name.partition(":")
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))  # It goes last, so that it shadows nothing that is installed.
    factory = getattr(importlib.import_module(module), function)
    accepted = inspect.signature(factory).parameters if offered else {}
    return factory(**{key: value for key, value in offered.items() if key in accepted})
