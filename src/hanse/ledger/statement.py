"""Turns a ledger's lines into a table, for whoever does the accounts."""

from pathlib import Path

import numpy as np

from hanse.core.arrays import Array
from hanse.core.errors import InputError, suggestion
from hanse.ledger import checking, rules
from hanse.ledger.entries import NOTHING, Record

_COLUMNS = "entry time kind step party pay balance rho epsilon delta signed hash"


def table(path: Path, party: str | None) -> dict[str, Array]:
    """Return the lines of one party, or all that the copy has. The ledger need not be closed."""
    if checking.is_shared(path):
        raise InputError(f"A swarm pays nobody, so it has no statement. Its turns are in {path}.")
    state = rules.LedgerState()
    rows = []
    for number, record in enumerate(rules.records(path, Record, state.add, torn=True), 1):
        entry = record.entry
        for line in record.lines:
            if entry.kind != "opening" and party in (None, line.party):
                spent = line.spent or entry.spent
                money = NOTHING if entry.kind == "closing" else line.pay, state.owed[line.party]
                privacy = line.rho, spent and spent.epsilon, spent and spent.delta
                proof = "yes" if line.signature else "no", state.head
                where = number, entry.time, entry.kind, entry.step, line.party
                rows.append((*where, *money, *privacy, *proof))
    if party and party not in state.keys:
        raise InputError(f"{path} has no lines of {party!r}. {suggestion(party, state.keys)}")
    names = _COLUMNS.split()
    cells = np.array(rows, object).reshape(-1, len(names))
    return dict(zip(names, cells.T, strict=True))
