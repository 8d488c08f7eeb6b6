"""Peers that are threads of one process make the same check of the same bytes only once.

A peer under `join` is alone in its process, so it makes every check itself. Either way it goes on
only with what has passed. A single signature's check is likewise remembered by `entries.is_signed`.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T")

_REMEMBERED = 16  # A turn has three such checks, and the peers are at most a few turns apart.


@dataclass(frozen=True)
class _Check:
    subject: Hashable
    make: Callable[[], object] = field(compare=False)


def once_per_process(subject: Hashable, check: Callable[[], T]) -> T:
    """Give the result of a check, which must depend on nothing but its `subject`.

    The peers share the result, so none may change it. A check that raises is not remembered.
    """
    return cast(T, _result(_Check(subject, check)))


@lru_cache(_REMEMBERED)
def _result(check: _Check) -> object:
    return check.make()
