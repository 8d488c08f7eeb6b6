"""What one machine brings to a job: its parties' rows, and its own settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hanse.attestation.settings import Devices
from hanse.data import limits, sources
from hanse.data.exports import Export, ReadOptions, located
from hanse.data.reading import Reading
from hanse.data.sources import Source
from hanse.kind.job import Holder, Party
from hanse.machine import ReasonDetail, Serving
from hanse.models.catalogue import Permit


@dataclass(frozen=True)
class Inputs:
    """What this machine brings to a job. None of it is agreed with other parties."""

    folder: Path = Path()
    """The folder that the job's own paths start from."""
    data: Mapping[str | None, Source] = field(default_factory=dict)
    """Each party's rows, in place of the job's paths. `None` stands for no party in particular."""
    test: Mapping[str | None, Source] = field(default_factory=dict)
    options: Mapping[str, ReadOptions] = field(default_factory=dict)
    """How each party's data is read, where the local file says so."""
    option_keys: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The dotted keys of those settings, for each party whose rows are a registered data set."""
    local_folder: Path = Path()
    permit: Permit = field(default_factory=Permit)
    showing_names: Collection[str] = ()
    """The parties that agree to show others the names of their columns."""
    party: str | None = None
    """The one party that is played here, or `None` for all."""
    bind: str | None = None
    prepared_ids: Path | None = None
    """The folder in which a far larger party's side of a match is kept, if there is one."""
    devices: Devices = field(default_factory=Devices)
    """Where this machine gets evidence of what it runs, if the job asks for that."""
    prices: Mapping[str, float] = field(default_factory=dict)
    """The price that each party asks for its privacy."""
    models: Mapping[str, object] = field(default_factory=dict)
    """The model that each party brings to a vote: an object, or the name of its factory."""
    node_configs: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """What each party adds to a Flower app's `node_config`."""
    without: Collection[str] = ()
    """The parties to predict without."""
    reasons: int = 0
    """Each prediction is to come with so many reasons."""
    reason_details: Mapping[str, ReasonDetail] = field(default_factory=dict)
    """How far each party agrees to be named among reasons, if further than by default."""
    serving: Serving = field(default_factory=Serving)
    resumes: bool = False
    """Whether a run that has made steps goes on, and so keeps the choices that it began with."""

    def plays(self, party: str) -> bool:
        """Say whether that party is played on this machine."""
        return self.party in (None, party)

    def path(self, in_job: str | None) -> Path | None:
        """Resolve a path that the job gives, if it gives one."""
        return self.folder / in_job if in_job else None

    def training_rows(self, party: str, files: Party) -> Export | None:
        """Give a party's source of training rows, if this machine knows of one."""
        return self.export(self.data.get(party), files.data, party, files)

    def test_rows(self, party: str, files: Holder) -> Export | None:
        """Give a party's source of test rows, if it has one."""
        return self.export(self.test.get(party), files.test, party, files)

    def export(
        self, given: Source, in_job: str | None, party: str | None, files: Holder | None = None
    ) -> Export | None:
        """Give the rows that were passed in, or else the job's, with their party's settings.

        A data set that is dealt out has no party, and takes the local file's only settings.
        """
        if given is None and not in_job:
            return None
        source = located(in_job or "", self.folder) if given is None else given
        if party is None and len(self.options) == 1:
            (party,) = self.options
        options = ReadOptions.merged(files, self.options.get(party or ""))
        keys = self.option_keys.get(party or "", {})
        return sources.export(Export(source, party, options, self.local_folder, keys=keys))


@dataclass(frozen=True)
class OwnTable:
    """One party's table, with what the job expects of it."""

    party: str
    training: Export | None
    test: Export | None
    reading: Reading
    left_out: Collection[str]
    """These columns are no features."""
    is_dealt: bool = False
    """A simulation deals this table out to its parties."""
    ids: Literal["any", "filled", "distinct"] = "any"
    """Where ids are matched, none may be blank, and perhaps none may be repeated."""
    uses_columns: bool = True
    most_categories: int = limits.CATEGORIES
