"""The job that a run has stored, with every default resolved, so that defaults are free to change.

A run records its settings, and which of them its job left out. Where a job is silent on one of
those, it means the run's value, whatever the default has become. Runs of version 0.1 recorded
their settings alone, so `_RELEASE_DEFAULTS` has the defaults that have changed since.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from hanse.events import Started
from hanse.kind import Job
from hanse.runtime import job_file, kinds
from hanse.runtime.job_file import Table

_RELEASE_DEFAULTS: dict[str, Table] = {
    "vertical": {
        "alignment.kind": "dh",
        "protection.kind": "paillier",
        "protection.key_bits": 2048,
    },
    "transfer": {"alignment.kind": "dh"},
    "swarm": {"protection.min_parties": 2},
}
_AS_RELEASE_DID: Table = {"data.split_by": "row", "data.as_given": True}
"""New keys on which the steps that a run has made depend. Other new keys take today's defaults."""
_SCORECARD_AS_RELEASE_DID: Table = {
    "model.whole_points": False,
    "model.monotone": False,
    "model.drop_wrong_signs": False,
}
_ADDED_SINCE_RELEASE = (
    "protection.min_rows",
    "method.rows_per_input",
    "method.noise",
    "training.optimizer",
    "protection.keeper",
    "protection.twin_of",
    "data.validation_fraction",
    *_AS_RELEASE_DID,
)


@dataclass(frozen=True)
class StoredJob:
    """The settings of an earlier run, which a job is compared with."""

    settings: Table
    """Every setting by its dotted key, as the run's ledger names them."""
    defaults: Table
    """The settings that its job left out, with the values that the run took for them."""

    @classmethod
    def of(cls, started: Started) -> Self:
        """Give the job that a run recorded when it started."""
        settings = started.settings
        # A linear model was trained by SGD for as long as it had no such key.
        had_no_solver = settings.get("model.kind") == "linear" and "model.solver" not in settings
        solver = {"model.solver": "sgd"} if had_no_solver and started.kind != "vertical" else {}
        implied = solver | _stopping_by_test_rows(started)
        if started.defaults is not None:
            return cls(settings, {key: settings[key] for key in started.defaults} | implied)
        former = _RELEASE_DEFAULTS.get(started.kind, {})
        defaults = {key: value for key, value in settings.items() if value == former.get(key)}
        defaults |= _AS_RELEASE_DID | implied
        if settings.get("model.kind") == "scorecard":
            defaults |= _SCORECARD_AS_RELEASE_DID
        if started.kind == "vertical" and settings["protection.kind"] == "none":
            defaults["protection.twin_of"] = "paillier"
        return cls(settings, defaults | _release_min_parties(settings, len(started.parties) - 1))

    @classmethod
    def as_released(cls, job: Job, left_out: Collection[str]) -> Self:
        """Give what version 0.1 would have stored for a job. A ledger on its own is held to it."""
        former = _RELEASE_DEFAULTS.get(job.kind, {})
        settings = job_file.flattened(job)
        for key in left_out:
            settings[key] = former.get(key, settings[key])
            if key in _ADDED_SINCE_RELEASE:
                del settings[key]
        return cls(settings, {key: settings[key] for key in left_out if key in settings})

    def changes(self, settings: Table, left_out: Collection[str]) -> list[str]:
        """Give the keys in which a job differs from this one, other than by leaving a default
        out."""
        added_since = set(left_out) - self.settings.keys()
        same = added_since | self._left_out_of_both(settings, left_out)
        differing = (self.settings.keys() | settings.keys()) - same
        had = self.settings | self.defaults
        return sorted(key for key in differing if settings.get(key) != had.get(key))

    def former_defaults(self, settings: Table, left_out: Collection[str]) -> Table:
        """Give the overrides that restore the defaults that the run took, where today's differ."""
        return {
            key: self.defaults[key]
            for key in sorted(self._left_out_of_both(settings, left_out))
            if self.defaults[key] != settings.get(key)
        }

    def _left_out_of_both(self, settings: Table, left_out: Collection[str]) -> set[str]:
        """Give the keys that both jobs left out.

        Where the default `kind` of a table has changed, a job lacks that kind's keys too.
        """

        def is_left_out(key: str) -> bool:
            kind = key.rpartition(".")[0] + ".kind"
            return key in left_out or (key not in settings and kind in left_out)

        return set(filter(is_left_out, self.defaults))


def forbidden_changes(started: Started, settings: Table, left_out: Collection[str]) -> list[str]:
    """Give the keys that keep a job from resuming a run."""
    may_change = kinds.named(started.kind).may_change
    return [
        key
        for key in StoredJob.of(started).changes(settings, left_out)
        if not key.startswith("network.")
        and not may_change(key, started.settings.get(key), settings.get(key))
    ]


def resuming(started: Started | None, table: Table, job: Job) -> Job:
    """Give the table's job, with the defaults of the run if the job can resume that run."""
    settings = job_file.agreed(job)
    left_out = job_file.left_out(table, job)
    if not started or forbidden_changes(started, settings, left_out):
        return job
    former = StoredJob.of(started).former_defaults(settings, left_out)
    return job_file.parse(job_file.read(table)[0], former)


def _stopping_by_test_rows(started: Started) -> Table:
    """Vertical trees stopped early by the test rows for as long as they had no validation rows."""
    key = "data.validation_fraction"
    stops_early = started.kind == "vertical" and started.settings.get("model.early_stopping")
    return {key: 0.0} if stops_early and key not in started.settings else {}


def _release_min_parties(settings: Table, members_in_run: int) -> Table:
    """Give the keys that keep version 0.1's minimum of two, in sums of two or three members."""
    if "protection.min_parties" not in settings or settings["protection.min_parties"]:
        return {}
    members = len(settings["parties"]) or settings["simulate.parties"] or members_in_run
    per_round = settings["training.parties_per_round"] or members
    if "weak.fraction" in settings:
        weak = len(settings["weak.parties"]) or round(settings["weak.fraction"] * members)
        narrow = round(per_round * weak / members)
        has_pair = min(narrow, per_round - narrow) == 2
        return {"protection.min_parties": 2, "protection.colluders": 0} if has_pair else {}
    in_a_sum = settings.get("defence.group") or per_round
    return {"protection.min_parties": 2} if in_a_sum <= 3 else {}
