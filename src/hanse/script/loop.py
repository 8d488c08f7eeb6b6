"""What a user's script calls: `hanse.party` and `hanse.rounds`."""

import json
import operator
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsFloat

from hanse.core.errors import InputError
from hanse.script.link import PARTY_VARIABLE, Metrics
from hanse.script.session import Session, Turn


class _Reports:
    """Passes what the script reports on to its current turn, or after the last one to Hanse."""

    session: Session | None = None
    turn: Turn | None = None
    rows = 0

    def add(self, metrics: dict[str, SupportsFloat]) -> None:
        values = {name: _number(name, value) for name, value in metrics.items()}
        print("  ".join(f"{name} {value:.4g}" for name, value in values.items()))
        weighted: Metrics = {name: (value, self.rows) for name, value in values.items()}
        if self.session and self.session.final:
            self.session.report_final(weighted)
        elif self.turn:
            self.turn.metrics.update(weighted)


_REPORTS = _Reports()


@dataclass(frozen=True)
class Party:
    """The party that a script trains for."""

    name: str
    data: str | None
    """This is the path or URL of its training data."""
    test: str | None
    folder: Path
    """This is its own folder in the run, for any files that the script writes."""
    index: int = 0
    """This is its place among the parties' sorted names, from zero."""
    count: int = 1
    """This is the number of parties."""
    device: str = "cpu"

    def report(self, /, **metrics: SupportsFloat) -> None:
        """After the loop, report metrics of the final model. They are averaged by rows."""
        _REPORTS.add(metrics)


class Round(int):
    """A round. As a number it counts from zero, like the epoch that it stands in for."""

    @property
    def number(self) -> int:
        """The round's number in Hanse's history, which counts from one."""
        return self + 1

    def report(self, /, **metrics: SupportsFloat) -> None:
        """Report metrics of this round. They are averaged by rows, under the job's protection."""
        _REPORTS.add(metrics)


def party(
    data: str | os.PathLike[str] | None = None, test: str | os.PathLike[str] | None = None
) -> Party:
    """Give the party that this script trains for, with its paths from the job or the local file.

    The arguments count only when the script is run alone. Without them, it then takes its paths
    from its command line.
    """
    if PARTY_VARIABLE in os.environ:
        fields = json.loads(os.environ[PARTY_VARIABLE])
        return Party(**fields | {"folder": Path(fields["folder"])})
    given = (data, test) if data or test else (*sys.argv[1:], None, None)[:2]
    own_data, own_test = (os.fspath(path) if path else None for path in given)
    return Party("alone", own_data, own_test, Path.cwd())


def rounds(model: Any, *, rows: int, alone: int = 1) -> Iterator[Round]:
    """Yield each round that this party trains in, with the joint weights in the model.

    After the loop, the model holds the final joint weights.

    Args:
        model: A PyTorch module, or a dict or list of arrays or tensors. It is changed in place.
        rows: How many rows the party trains on, which is its weight in the average.
        alone: How many rounds to yield when the script is run without Hanse.
    """
    if not hasattr(rows, "__index__") or operator.index(rows) < 1:
        raise InputError(f"hanse.rounds needs rows to be a whole number from 1, and got {rows!r}.")
    if PARTY_VARIABLE not in os.environ:
        return map(Round, range(alone))
    _REPORTS.rows = operator.index(rows)
    _REPORTS.session = Session(model, _REPORTS.rows)
    return _federated(_REPORTS.session)


def _federated(session: Session) -> Iterator[Round]:
    for turn in session.turns():
        _REPORTS.turn = turn
        yield Round(turn.step - 1)


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The metric {name!r} must be one number, and is {value!r:.80}.") from None
