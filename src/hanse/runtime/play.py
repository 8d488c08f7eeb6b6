"""A run from start to end: claim its folder, start or resume, play the roles, and sum up."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from hanse import storage, workers
from hanse.errors import InputError, listing
from hanse.events import Ended, Started, Warned
from hanse.kind import Emit, Inputs, Job
from hanse.runtime import job_file, kinds, stored_job, summary
from hanse.runtime.folder import REPORT, RunFolder
from hanse.runtime.recorder import Recorder
from hanse.runtime.venues import Here, Venue


@dataclass(frozen=True)
class Options:
    name: str
    compare: bool = False
    resume: bool = False
    force: bool = False
    listener: Emit = lambda event: None
    venue: Venue = field(default_factory=Here)
    defaults: Sequence[str] = ()
    """The keys that the job's file left out."""


def play(job: Job, inputs: Inputs, out: Path, options: Options) -> summary.Summary:
    if options.resume and options.force:
        raise InputError("--resume keeps the run and --force replaces it: choose one.")
    cast, folder = kinds.named(job.kind).cast(job, inputs), RunFolder(out)
    if options.compare and not cast.compare:
        raise InputError("--compare needs a job with a [model].")
    if cast.start and cast.start.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"model.start lies in {out}, which this run would replace. Use another --out."
        )
    settings, defaults = job_file.agreed(job), list(options.defaults)
    start = Started(job.kind, options.name, list(cast.roles), settings, cast.disclosure, defaults)
    recorder = Recorder(folder, start.parties[0], options.listener)
    emit = recorder.for_party(None, {})

    with folder.locked():
        previous = folder.started()
        same = bool(previous and not stored_job.StoredJob.of(previous).changes(settings, defaults))
        resumed = options.resume and (same or folder.has_work())
        if previous and resumed:
            _check_resumable(previous, start)
        else:
            folder.check_room(cast.roles, options.force)
        if not (resumed and same and folder.finished() and options.venue.complete):
            with ExitStack() as stack:

                @cache
                def begin() -> None:
                    if not resumed:
                        stack.enter_context(folder.cleared(cast.roles))
                    stack.enter_context(_under_way(folder, start, emit))
                    if options.resume and not resumed:
                        emit(Warned(f"{out.name} held no run to resume, so it starts afresh."))

                # An earlier run stays as it is until some other party has agreed to this one.
                if not folder.has_work():
                    begin()
                options.venue.perform(job, cast, out, recorder, begin)
            workers.dismiss()
        if options.compare and cast.compare:
            cast.compare(out, emit)
        return summary.write(folder)


@contextmanager
def _under_way(folder: RunFolder, start: Started, emit: Emit) -> Iterator[None]:
    emit(start)
    try:
        (folder.path / REPORT).unlink(missing_ok=True)
        for party in start.parties:
            storage.make_folder(folder.path / party)
        summary.write(folder)
        yield
        emit(Ended("finished"))
    except KeyboardInterrupt:
        emit(Ended("interrupted"))
        raise
    except Exception as error:
        emit(Ended("failed", str(error)))
        raise
    finally:
        summary.write(folder)


def _check_resumable(previous: Started, now: Started) -> None:
    old = previous.settings
    changed = stored_job.forbidden_changes(previous, now.settings, now.defaults or ())
    if previous.parties != now.parties and not changed:
        raise InputError(
            f"Cannot resume, since this folder is that of {listing(previous.parties)}, "
            f"and not of {listing(now.parties)}."
        )
    if changed:
        raise InputError(
            f"Cannot resume, since the job has changed in {listing(changed)}. The run had "
            f"{listing(old.get(key) for key in changed)}. Change it back or give the same --set "
            "flags again, or start afresh with --force."
        )
