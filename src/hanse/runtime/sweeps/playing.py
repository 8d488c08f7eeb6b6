"""Plays the points of a sweep one after another, each as an ordinary run in its own folder.

A point that fails is noted, and the next is played. What would fail them all stops the sweep: a
party that is away, another job at a peer, changed data, or a full disk.
"""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace as replace_fields

from hanse.core import documents, storage
from hanse.core.errors import HanseError, InputError
from hanse.events import Waited, Warned
from hanse.kind import Emit, Inputs, Job, LocalRoles, RoleContext
from hanse.net.channel import Absent
from hanse.net.remote.admissions import AlreadyRunning, NotAdmitted
from hanse.net.remote.link import Stopped
from hanse.net.remote.position import GoBack, Position
from hanse.preparation import local_data
from hanse.results.figures import Summary
from hanse.runtime import job_file, stored_job, succession
from hanse.runtime.folder import RunFolder
from hanse.runtime.networked.backend import Networked
from hanse.runtime.play import Options, check_flags, play
from hanse.runtime.sweeps import comparison, keys, statement
from hanse.runtime.sweeps.folder import SweepFolder, SweepRecord
from hanse.runtime.sweeps.grid import Grid, Point

Listen = Callable[[str], AbstractContextManager[Emit]]
"""Takes the name of a point's folder, and gives the listener for that point."""
Report = Callable[[comparison.RunComparison, Path], None]

_SPENT = "It has left nothing to resume, and to start it afresh would spend its budget again."


class DataChanged(InputError):
    """A party's rows are not those that earlier points had."""


def play_sweep(
    grid: Grid, inputs: Inputs, out: Path, options: Options, listen: Listen, report: Report
) -> Summary:
    """Play a sweep in the folder `out`, and give the comparison of its points.

    It raises the first point's error if no point has finished.
    """
    check_flags(options)
    if not options.backend.plays_all_parties:
        grid.check_for_network()
    folder = SweepFolder(out)
    with succession.locked(RunFolder(out)):
        record = folder.begin(grid, options.name, options.resume, options.force)
        sweep = _Sweep(grid, inputs, options, listen, folder, record)
        try:
            sweep.play()
        except BaseException as error:
            with suppress(storage.Unwritable):
                if sweep.has_begun:
                    status = "failed" if isinstance(error, Exception) else "interrupted"
                    sweep.note(status=status, reason=str(error))
                    comparison.write(folder, report)
            raise
        return comparison.write(folder, report)


class _Sweep:
    """Keeps a sweep's place among its points, and its record up to date."""

    def __init__(
        self,
        grid: Grid,
        inputs: Inputs,
        options: Options,
        listen: Listen,
        folder: SweepFolder,
        record: SweepRecord,
    ) -> None:
        self._grid = grid
        self._inputs = inputs
        self._options = options
        self._listen = listen
        self._folder = folder
        self._record = record
        self._errors: dict[int, HanseError] = {}
        """These points have failed since the command was given, and are not tried again."""
        self._done: set[int] = set()
        stored = folder.record()
        self.has_begun = bool(stored and stored.token == record.token)
        """Until some point's data has been read, nothing is written and no peer is called."""

    def play(self) -> None:
        recalled: int | None = None
        while True:
            number = recalled or self._next()
            recalled = None
            try:
                if number > len(self._grid.points):
                    self._await_others(number)
                    break
                self._try(self._grid.points[number - 1])
            except GoBack as back:
                recalled = back.point
        failed = [number for number in sorted(self._errors) if not self._has_finished(number)]
        if len(failed) == len(self._grid.points):
            raise self._errors[1]
        if failed:
            reason = f"{len(failed)} of {len(self._grid.points)} points failed."
            self.note(status="failed", reason=reason)
        else:
            self.note(status="finished")
            self._folder.remove_surplus(self._record)

    def note(self, **changes: Any) -> None:
        self._record = replace_fields(self._record, **changes)
        if self.has_begun:
            self._folder.save(self._record)

    def _next(self) -> int:
        """Give the first point that is still to be played, or the number after the last."""
        numbers = range(1, len(self._grid.points) + 1)
        left = (one for one in numbers if one not in self._errors and not self._is_done(one))
        return next(left, len(numbers) + 1)

    def _has_finished(self, number: int) -> bool:
        return self._folder.has_finished(self._record, number)

    def _is_done(self, number: int) -> bool:
        if number not in self._done and not self._options.compare and self._has_finished(number):
            self._done.add(number)
        return number in self._done

    def _try(self, point: Point) -> None:
        """Play a point. If it fails in a way that the next might not, note that and go on."""
        count = len(self._grid.points)
        say = self._options.listener
        say(Waited(f"Point {point.number} of {count}: {point}"))
        failures = dict(self._record.failures)
        try:
            self._play(point)
        except HanseError as error:
            if _stops_all(error):
                raise
            self._errors[point.number] = error
            failures[point.number] = str(error)
            say(Warned(f"Point {point.number} has failed. {error}"))
        else:
            self._done.add(point.number)
            failures.pop(point.number, None)
        self.note(failures=failures)

    def _play(self, point: Point) -> None:
        run = self._folder.point(point.number)
        resumes = self._folder.holds(self._record, point.number)
        if point.number in self._record.spending and not resumes:
            before = self._record.failures.get(point.number, "").removesuffix(_SPENT)
            raise InputError(f"{before.strip()} {_SPENT}".strip())
        job = stored_job.resuming(run.started() if resumes else None, point.table, point.job)
        backend = self._options.backend
        if isinstance(backend, Networked):
            if relay := backend.endpoint.relay:
                relay.reach(point.number, len(self._grid.points))
            backend = replace(self._at(backend, job, point.number), resumes=resumes)
        with self._listen(run.path.name) as listener:
            options = replace(
                self._options,
                name=f"{self._options.name}, point {point.number}",
                resume=resumes,
                force=self._record.replaces and not resumes,
                listener=listener,
                backend=backend,
                defaults=job_file.left_out(point.table, job),
                sweep=self._record.token,
                adapt=partial(self._adapted, point),
            )
            inputs = replace(self._inputs, resumes=resumes and run.has_work())
            play(job, inputs, run.path, options)

    def _at(self, backend: Networked, job: Job, number: int) -> Networked:
        """Give the backend that meets the peers at that point, and says which have failed here."""
        position = Position(number, sorted(self._errors))
        endpoint = replace(backend.endpoint, job=job, terms=self._grid.terms(), position=position)
        return replace(backend, endpoint=endpoint)

    def _await_others(self, number: int) -> None:
        """Stay until all parties are past the last point, since one may have missed its end."""
        backend = self._options.backend
        if not (isinstance(backend, Networked) and self.has_begun):
            return
        endpoint = self._at(backend, backend.endpoint.job, number).endpoint
        try:
            endpoint.connect(None, self._options.listener).play(lambda: None)
        except (Absent, Stopped) as error:
            self._options.listener(Warned(f"Every point has been played here. {error}"))

    def _adapted(self, point: Point, local_roles: LocalRoles) -> LocalRoles:
        """Hold a point's rows to those of the others, and give its roles what all points share."""
        self._check_rows(point, local_roles)

        def play_role(party: str, context: RoleContext) -> None:
            is_real = not self._options.backend.plays_all_parties
            if is_real and self._grid.epsilon:
                self.note(spending=sorted({*self._record.spending, point.number}))
            shared = self._folder.shared(party)
            context = replace(context, shared_folder=shared, guards_sweep=is_real)
            local_roles.roles[party](context)

        return replace(
            local_roles,
            roles={party: partial(play_role, party) for party in local_roles.roles},
            disclosure=statement.of_point(local_roles.disclosure, self._grid),
        )

    def _check_rows(self, point: Point, local_roles: LocalRoles) -> None:
        parts = [rows for _, own in sorted(local_roles.all_rows.items()) for rows in own]
        values = documents.dotted(point.values)
        deciding = {key: value for key, value in values.items() if keys.may_choose_rows(key)}
        if any(rows.images is not None or rows.texts is not None for rows in parts):
            # Each kind of model reads these in its own way.
            deciding |= {key: point.settings.get(key) for key in ("model.kind", "model.base")}
        group = json.dumps(deciding, default=str)
        digest = local_data.digest(parts)
        if self._record.rows.get(group, digest) != digest:
            raise DataChanged(
                "The data here has changed since this sweep began, and points on other rows would "
                "show what has changed. Put it back and resume, or have every party start afresh "
                "with --force."
            )
        self.has_begun = True
        self.note(rows=self._record.rows | {group: digest})


def _stops_all(error: HanseError) -> bool:
    """Say whether an error is no fault of the point that met it."""
    if isinstance(error, Stopped):
        return error.farewell.reason == "absence"
    kinds = GoBack, Absent, AlreadyRunning, NotAdmitted, DataChanged, storage.Unwritable
    return isinstance(error, kinds)
