"""Each party's part of every step of training, and agreeing on the step to go on from."""

import secrets
from collections.abc import Mapping
from itertools import takewhile
from typing import Annotated, Any

import msgspec

from hanse.core import storage
from hanse.events import Warned
from hanse.jobs.vertical.shares import Rule
from hanse.kind import RoleContext
from hanse.models.trees import Tree
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Message

Attempt = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Gain(msgspec.Struct, frozen=True, array_like=True):
    party: str
    column: int
    gain: float


class Step(storage.Stored, frozen=True, kw_only=True):
    step: int
    attempt: str
    """Random for each start, so that parties can tell whether theirs is the very same step."""

    rules: list[Rule] = []
    """That this party made for the step's trees. The rest of those is only at the label holder."""
    trees: list[Tree] = []
    gains: list[Gain] = []
    test_loss: float = 0.0

    state: dict[str, list[float]] = {}
    """Of a regression, after the step."""


class CheckpointState(Message, frozen=True):
    attempts: list[Attempt]  # of each step that the checkpoint holds


class Resume(Message, frozen=True):
    steps: Annotated[int, msgspec.Meta(ge=0)]
    attempt: Attempt


class ShareSaved(Message, frozen=True):
    """A feature holder's last word: its share is on its disk."""


class Checkpoint:
    def __init__(self, context: RoleContext) -> None:
        self._attempt = ""
        self._journal = storage.Journal(context.folder / "steps.jsonl", Step)
        self.steps: list[Step] = []
        """The unbroken run of steps from the first. One that was made again voids all after it."""
        for step in self._journal.read():
            if 1 <= step.step <= len(self.steps) + 1:
                self.steps[step.step - 1 :] = [step]
        for line in self._journal.damaged:
            damage = f"Line {line} of {self._journal.path} is damaged"
            context.emit(Warned(f"{damage}, so the run goes on from the last step that is whole."))

    def save(self, **parts: Any) -> None:
        self.steps.append(Step(step=len(self.steps) + 1, attempt=self._attempt, **parts))
        self._journal.append(self.steps[-1])

    def lead(self, holders: Mapping[str, Channel]) -> None:
        """Go back to the last step that all hold. Steps are made the same each time."""
        own = [step.attempt for step in self.steps]
        others = [holder.receive(CheckpointState).attempts for holder in holders.values()]
        alike = takewhile(lambda attempts: len(set(attempts)) == 1, zip(own, *others, strict=False))
        broadcast(holders.values(), resume := Resume(len(list(alike)), secrets.token_hex(8)))
        self._go_back(resume)

    def follow(self, label_holder: Channel) -> None:
        label_holder.send(CheckpointState([step.attempt for step in self.steps]))
        self._go_back(label_holder.receive(Resume))

    def _go_back(self, resume: Resume) -> None:
        del self.steps[resume.steps :]
        self._attempt = resume.attempt
