"""A tiny job of each kind, for what must hold in all of them."""

import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import hanse
from hanse.core.settings import COORDINATOR
from tests.support import clinics, job, lenders, patients, share, simulate, trees, under, weights


@dataclass(frozen=True)
class Tiny:
    table: dict
    data: dict
    shorter: dict
    """The overrides of a run that can be taken further, to the whole job."""
    test: dict = field(default_factory=dict)

    @property
    def kind(self):
        return self.table["kind"]

    @property
    def leader(self):
        return {"vertical": "bank", "transfer": "shop", "swarm": "a"}.get(self.kind, COORDINATOR)

    @property
    def other(self):
        """A party with data that does not lead."""
        return [name for name in self.data if name != self.leader][-1]

    def run(self, out="run", keys=None, data=None, **options):
        return simulate(data or self.data, keys, self.table, out, self.test, **options)[0]

    def finished(self, out="run", shorter=False):
        """Put a finished run at `out`. It is a copy, so two of them are of the very same run."""
        shutil.copytree(_finished(self.kind, shorter=shorter).name, out)

    def with_a_changed_cell(self):
        rows = self.data[self.other].copy()
        rows.loc[rows.index[5], rows.select_dtypes("float").columns[0]] = 77.0
        return self.data | {self.other: rows}

    def model(self, run, party):
        """What a party has of the model, without its random names and salts."""
        if self.kind == "vertical":
            return share(run, party)
        if (self.kind, party) == ("vote", COORDINATOR):
            return Path(run, party, "predictions.csv").read_text()
        return weights(run, party).tolist()

    def models(self, run="run"):
        return {party: self.model(run, party) for party in {self.leader, *self.data}}


def _transfer():
    random = np.random.default_rng(0)
    traits = random.normal(size=(60, 2))
    ids = [f"ID-{n}" for n in range(60)]
    lab, shop = (
        pd.DataFrame(traits + random.normal(0, 0.3, (60, 2))).add_prefix(prefix).assign(id=ids)
        for prefix in "xz"
    )
    table = {
        "kind": "transfer",
        "data": {"id": "id", "label": "y", "source": "lab"},
        "method": {"kind": "features", "steps": 5, "tolerance": 1e-12},
    }
    data = {"lab": lab.assign(y=np.where(traits[:, 0] > 0, "yes", "no")), "shop": shop}
    return Tiny(table | under("none"), data, {"method.steps": 2})


_SWARM = job(kind="swarm", graph={"kind": "complete"}, training={"rounds": 8})
_VOTE = {"kind": "vote", "data": {"label": "sick"}, "vote": {"min_voters": 3}}
TINY = {
    "horizontal": Tiny(job(training={"rounds": 5}), clinics(4), {"training.rounds": 2}),
    "vertical": Tiny(trees(trees=5, depth=2) | under("none"), lenders(80), {"model.trees": 2}),
    "transfer": _transfer(),
    "swarm": Tiny(_SWARM, clinics(4), {"training.rounds": 3}),
    "vote": Tiny(_VOTE, clinics(3), {}, {None: patients(20, seed=9)}),
}


@cache
def _finished(kind, shorter):
    """Give the temporary folder of a run that is made once, and lasts as long as the process."""
    folder = TemporaryDirectory()
    TINY[kind].run(folder.name, TINY[kind].shorter if shorter else None)
    hanse.verify(folder.name)
    return folder


def unbroken(kind):
    """Give each party's model, after a run with no fault."""
    return TINY[kind].models(_finished(kind, shorter=False).name)
