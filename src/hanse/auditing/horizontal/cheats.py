"""Plays a job's first rounds with a coordinator that cheats, in each of the ways that it can."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from hanse.auditing.findings import Finding
from hanse.core.errors import InputError
from hanse.jobs.horizontal.algorithms.fedavg.checks import cheat_refusals
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import Inputs, Job
from hanse.net.channel import ProtocolError
from hanse.runtime.play import Options, play
from hanse.simulation.settings import Cheat

NAME = "cheats"
BY_SGD = "The cheats were tried on rounds of SGD. hanse explain says what an exact fit verifies."

_ROUNDS = 2  # Each cheat strikes in the second round.
_ADVICE = "Members cannot verify this job's models. hanse explain names the setting in the way."


def applies(job: Job) -> bool:
    """Say whether a job is protected, and has rounds in which a cheat can be played."""
    return isinstance(job, Horizontal) and job.protected and any(_variants(job))


def findings(job: Horizontal, inputs: Inputs) -> list[Finding]:
    return [_tried(variant, inputs) for variant in _variants(job)]


def _variants(job: Horizontal) -> Iterator[Horizontal]:
    """Yield the job, cut short, with each cheat that it has room for."""
    if not job.can_have_rounds:
        return
    training = replace(job.training, rounds=min(job.training.rounds, _ROUNDS))
    for cheat in get_args(Cheat):
        if any(cheat_refusals(job, cheat)):
            continue
        simulate = replace(job.simulate, coordinator=cheat, dropout=0.0)
        try:
            variant = replace(job, simulate=simulate, training=training)
        except InputError:  # The job has a part that rounds of SGD do not take.
            continue
        yield variant


def _tried(job: Horizontal, inputs: Inputs) -> Finding:
    seen = f"cheating by {job.simulate.coordinator}"
    with tempfile.TemporaryDirectory(prefix="hanse-") as scratch:
        try:
            play(job, inputs, Path(scratch), Options(NAME))
        except ProtocolError:
            is_caught = True
        else:
            is_caught = False
    return Finding(
        role="The coordinator",
        seen=seen,
        leak=not is_caught,
        verdict="Caught by a member, which stopped the run." if is_caught else "Nobody noticed.",
        baseline=0.0,
        advice="" if is_caught else _ADVICE,
    )
