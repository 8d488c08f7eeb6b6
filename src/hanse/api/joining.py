"""Playing one party of a job over the network, and making its key."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hanse.api import arguments
from hanse.api.arguments import Folder, Sweep
from hanse.api.playing import carry_out, carry_out_sweep
from hanse.api.result import Result
from hanse.data.sources import Source
from hanse.kind import Inputs, Job
from hanse.net import certificates
from hanse.reporting import page
from hanse.runtime.job_file import Document
from hanse.runtime.networked import endpoint
from hanse.runtime.networked.backend import Networked
from hanse.runtime.play import Options, play


def keygen(name: str, *, out: Folder = ".", days: int = certificates.DAYS) -> str:
    """Write `NAME.key` and `NAME.crt` to a folder, and give the certificate's fingerprint."""
    _, path = certificates.generate(name, Path(out), days)
    return certificates.Certificate.load(path, "the certificate").fingerprint


def join(
    job: Document,
    *,
    party: str,
    key: Folder,
    out: Folder,
    data: Source = None,
    test: Source = None,
    overrides: Mapping[str, Any] | None = None,
    sweep: Sweep | None = None,
    local: Document | None = None,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
) -> Result:
    """Play one party of a job over the network, with its key file and its own rows.

    The other arguments and the errors are those of `run`.
    """
    table, grid, settings, inputs = arguments.opened(
        job, data, test, overrides, sweep, local, party
    )
    options = Options(arguments.job_name(job), resume=resume, force=force, report=page.write)
    if grid:
        backend = Networked(party_endpoint(settings, inputs, key))
        return carry_out_sweep(grid, inputs, out, local, quiet, replace(options, backend=backend))
    settings, defaults = arguments.parse(table, resumed=out if resume else None)
    inputs = replace(inputs, resumes=resume and arguments.has_work(out))
    backend = Networked(party_endpoint(settings, inputs, key), resumes=resume)
    options = replace(options, backend=backend, defaults=defaults)
    return carry_out(partial(play, settings, inputs), out, local, quiet, options)


def party_endpoint(job: Job, inputs: Inputs, key: Folder) -> endpoint.Endpoint:
    assert inputs.party is not None
    return endpoint.for_party(
        job, inputs.folder, inputs.party, Path(key), inputs.bind, inputs.devices
    )
