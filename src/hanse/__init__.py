"""Train and use models together without handing over your data.

The public API is exactly `__all__`. Every other module below this one is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from hanse.core.errors import HanseError, InputError, RunError

if TYPE_CHECKING:
    from hanse import mpc
    from hanse.api.attesting import attest
    from hanse.api.comparing import compare
    from hanse.api.joining import join, keygen
    from hanse.api.monitoring import monitor
    from hanse.api.predicting import export, predict, serve
    from hanse.api.records import anchor, report, statement, verify
    from hanse.api.result import Result
    from hanse.api.reviewing import check, explain, menu
    from hanse.api.running import audit, demo, run
    from hanse.script.loop import party, rounds
    from hanse.site.control import Site
    from hanse.site.standing import run_site

__all__ = [
    "HanseError",
    "InputError",
    "Result",
    "RunError",
    "Site",
    "anchor",
    "attest",
    "audit",
    "check",
    "compare",
    "demo",
    "explain",
    "export",
    "join",
    "keygen",
    "menu",
    "monitor",
    "mpc",
    "party",
    "predict",
    "report",
    "rounds",
    "run",
    "run_site",
    "serve",
    "statement",
    "verify",
]

_NAMES_BY_MODULE = {
    "api.attesting": ("attest",),
    "api.comparing": ("compare",),
    "api.joining": ("join", "keygen"),
    "api.monitoring": ("monitor",),
    "api.predicting": ("export", "predict", "serve"),
    "api.records": ("anchor", "report", "statement", "verify"),
    "api.result": ("Result",),
    "api.reviewing": ("check", "explain", "menu"),
    "api.running": ("audit", "demo", "run"),
    "script.loop": ("party", "rounds"),
    "site.control": ("Site",),
    "site.standing": ("run_site",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a name's module on first use, so that no command waits for another's code.

        A site then stays light, and a script's interpreter needs nothing but NumPy.
        """
        if name == "mpc":
            return import_module("hanse.mpc")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"hanse.{module}"), name)
        raise AttributeError(f"module 'hanse' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
