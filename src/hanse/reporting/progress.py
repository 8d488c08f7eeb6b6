"""A run's events on standard error: bars on a terminal, and plain lines anywhere else."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil, inf
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from hanse import events
from hanse.kind import Emit
from hanse.reporting import terminal

# These limits are chosen to keep a log short.
_LINES_PER_ACTIVITY = 10  # This applies where there are no bars.
_MOST_PRIVATE_PARTS = 5  # One warning is shown with at most this many parties' details.
_REPEAT_SECONDS = 60  # The same warning is not shown again within this time.


@contextmanager
def shown(quiet: bool) -> Iterator[Emit]:
    """Give a listener that shows events until the context ends."""
    console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[state]}", markup=False),
        TimeElapsedColumn(),
    )
    bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    try:
        yield _Display(bars, live=console.is_terminal and not quiet).show
    finally:
        if bars.live.is_started:
            bars.stop()


class _Display:
    """Shows the current activity as a bar if it is `live`, and otherwise as occasional lines."""

    def __init__(self, bars: Progress, live: bool) -> None:
        self._bars = bars
        self._live = live
        self._in_a_run = False
        self._task: TaskID | None = None
        self._warned_at: dict[str, float] = {}
        self._private_parts: dict[str, set[str]] = {}
        self._activity = events.Began("")
        self._done = 0
        # This holds the latest text of each type of event, with metrics and epsilon first.
        self._notes: dict[type[events.Event], str] = {events.Scored: "", events.Spent: ""}

    def show(self, event: events.Event) -> None:
        note = event.progress()
        if note is not None:
            self._notes[type(event)] = note
        match event:
            case events.Started(disclosure=disclosure):
                self._in_a_run = True
                self._say(disclosure.job)
                self._say(
                    disclosure.headline, "bold red" if disclosure.protection == "none" else ""
                )
                if disclosure.cost:
                    self._say(disclosure.cost)
                for text in disclosure.warnings:
                    self.show(events.Warned(text))
            case events.Disclosed(disclosure):
                self._say(f"The data calls for another method. {disclosure.job}")
            case events.Warned():
                self._warn(event)
            case events.Waited(text):
                self._say(text)
            case events.Attested(peer):
                self._say(f"{peer} was attested before it was sent anything.")
            case events.Positive() if not self._in_a_run:  # A run's outcome says it.
                self._say(str(event))
            case events.Began():
                self._begin(event)
            case events.Stepped(step, loss=loss) | events.Trained(step, loss):
                notes = ["" if loss is None else f"loss {loss:.4f}", *self._notes.values()]
                self._advance(step, "".join(f"  {note}" for note in notes if note))
            case events.Folded(fold):
                self._advance(fold, "")
            case events.Compared() if self._activity.activity == "Comparing":
                self._advance(self._done + 1, "")

    def _warn(self, warning: events.Warned) -> None:
        """Show a warning. Several parties of a simulation may each add their own details to it."""
        parts = self._private_parts.setdefault(warning.text, set())
        if len(parts) < _MOST_PRIVATE_PARTS:
            parts.add(warning.private)
        said = f"{warning.text} {warning.private}".rstrip()
        is_due = monotonic() - self._warned_at.get(said, -inf) > _REPEAT_SECONDS
        if warning.private in parts and is_due:
            self._warned_at[said] = monotonic()
            self._say(f"Warning: {said}", "yellow")

    def _begin(self, activity: events.Began) -> None:
        self._activity = activity
        self._notes[events.Scored] = ""  # These were of another model, as in an audit.
        self._done = activity.done
        if activity.done:
            self._say(f"Going on after step {activity.done}.")
        if self._live:
            if self._task is not None:
                self._bars.remove_task(self._task)
            self._task = self._bars.add_task(
                activity.activity, total=activity.steps, completed=activity.done, state=""
            )
            self._bars.start()
        elif not activity.steps:
            self._say(activity.activity)

    def _advance(self, done: int, detail: str) -> None:
        self._done = done
        steps = self._activity.steps or 1
        total = f" of at most {steps}" if self._activity.may_end_sooner else f"/{steps}"
        state = f"{done}{total}{detail}" if self._activity.steps else f"{done}{detail}"
        if self._task is not None:
            self._bars.update(self._task, completed=self._done, state=state)
        elif self._done % ceil(steps / _LINES_PER_ACTIVITY) == 0 or self._done == steps:
            self._say(f"{self._activity.activity} {state}")

    def _say(self, text: str, style: str = "") -> None:
        self._bars.console.print(terminal.printable(text), style=style, soft_wrap=True)
