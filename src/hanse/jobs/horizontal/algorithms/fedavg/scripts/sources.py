"""What this machine gives each party's script: its interpreter, its paths and its settings."""

import hashlib
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hanse.core.errors import InputError
from hanse.data.exports import Absent, Export, Postgres, ReadOptions, located
from hanse.data.ids import Ids
from hanse.data.rows import Rows
from hanse.jobs.horizontal.algorithms.fedavg.scripts import permission
from hanse.jobs.horizontal.algorithms.fedavg.scripts.process import Command
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs, Party
from hanse.models.catalogue import Flower, OwnTraining
from hanse.preparation.local_data import LocalData
from hanse.script import link


@dataclass(frozen=True)
class PartyScript:
    """One party's script, which has been allowed and has not been started."""

    job: Horizontal
    inputs: Inputs
    name: str
    data: str | None
    test: str | None

    @classmethod
    def of(cls, job: Horizontal, inputs: Inputs, name: str) -> "PartyScript":
        """Refuse whatever would keep the script from starting, or that it would not heed."""
        if os.name != "posix":
            raise InputError("A script of your own needs Linux or macOS. On Windows, use WSL.")
        files = job.parties.get(name, Party())
        if ReadOptions.merged(files, inputs.options.get(name)) != ReadOptions():
            raise InputError(
                f"A script reads its own data, so parties.{name} takes only data and test. Remove "
                "the keys that say how to read them."
            )
        data = _location(inputs.data.get(name), files.data, inputs.folder, f"parties.{name}.data")
        test = _location(inputs.test.get(name), files.test, inputs.folder, f"parties.{name}.test")
        script = cls(job, inputs, name, data, test)
        script.command(Path())
        return script

    def stand_in(self) -> LocalData:
        """Give one row that stands for the party's data, so that a resume notices a changed file.

        A folder may be huge, and may gain the script's caches, so only its rows are counted.
        """
        digest = ""
        if self.data and Path(self.data).is_file():
            with Path(self.data).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        lines = np.zeros(1, np.int64)
        return LocalData(Rows(self.name, {}, {}, lines, ids=Ids([digest])))

    def command(self, party_folder: Path) -> Command:
        """Say how the script is started. Its permission is checked anew each time."""
        job = self.job
        inputs = self.inputs
        model = self.job.model
        assert isinstance(model, OwnTraining)
        path = permission.allowed_path(model, inputs)
        names = loading.names(job, inputs)
        party = {
            "name": self.name,
            "data": self.data,
            "test": self.test,
            "folder": str(party_folder.absolute()),
            "index": names.index(self.name),
            "count": len(names),
            "device": inputs.permit.device,
        }
        variables = {link.PARTY_VARIABLE: json.dumps(party)}
        if not inputs.party and "OMP_NUM_THREADS" not in os.environ:
            # Simulated parties train side by side, so they share the cores out.
            variables["OMP_NUM_THREADS"] = str(max((os.cpu_count() or 1) // len(names), 1))
        arguments = [str(path)]
        folder = path.parent
        if isinstance(model, Flower):
            node_config = inputs.node_configs.get(self.name, {})
            configs = {"run_config": model.run_config or {}, "node_config": node_config}
            variables[link.FLOWER_VARIABLE] = json.dumps(configs)
            variables["PYTHONDONTWRITEBYTECODE"] = "1"  # New bytecode would change the app's hash.
            arguments = ["-m", "hanse.script.flower", str(path)]
            folder = path
        title = f"{path.name} at {self.name}"
        arguments = [self._interpreter(), *arguments]
        return Command(title, arguments, folder, variables, job.network.deadline)

    def _interpreter(self) -> str:
        """A link is not followed, since that would lead out of a virtual environment."""
        named = self.inputs.permit.python
        if not named and isinstance(self.job.model, Flower):
            raise InputError(
                "Flower needs other versions of some packages than Hanse does. Install the app in "
                'a virtual environment of its own, and put python = "ENVIRONMENT/bin/python" in '
                "the local file."
            )
        if not named:
            return sys.executable
        found = shutil.which(
            self.inputs.local_folder.absolute() / named if os.sep in named else named
        )
        if not found:
            raise InputError(f"The local file's python is {named!r}, and there is no such program.")
        return found


def _location(given: object, in_job: str | None, folder: Path, key: str) -> str | None:
    """Give a party's data as a script is told of it: as an absolute path, or as a URL."""
    if given is None and in_job:
        given = located(in_job, folder)
    elif isinstance(given, str):
        given = located(given, Path())
    if given is None:
        return None
    if isinstance(given, Absent):
        raise InputError(given.reason)
    if isinstance(given, Postgres):
        return given.url
    path = Export(Path(given) if isinstance(given, os.PathLike) else given).path
    if not path:
        raise InputError(
            f"A script reads its own data, so {key} must be a path. Save it to a file."
        )
    if not path.exists():
        raise InputError(f"{key} is {path}, and there is no such file or folder.")
    return str(path.absolute())
