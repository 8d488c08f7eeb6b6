"""A member's side of the rounds, where its script trains and scores."""

import msgspec

from hanse.aggregation.aggregator import Ready
from hanse.core.settings import Count
from hanse.events import Scored, Warned
from hanse.jobs.horizontal.algorithms.fedavg import memory
from hanse.jobs.horizontal.algorithms.fedavg.member.handlers import Member
from hanse.jobs.horizontal.algorithms.fedavg.messages import Finish, Train
from hanse.jobs.horizontal.algorithms.fedavg.scripts.metrics import Name, Subject
from hanse.jobs.horizontal.algorithms.fedavg.scripts.pipelines import (
    MemberScript,
    ScriptPipeline,
    stored_state,
)
from hanse.jobs.horizontal.algorithms.fedavg.scripts.process import ScriptFailed
from hanse.jobs.horizontal.member import Handlers
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation.sums import Summand
from hanse.training import model_file
from hanse.training.global_model import Model


class FetchTensor(Message, frozen=True):
    """The request for a tensor that is never trained, and that all members hold alike."""

    name: str


class FixedTensor(Large, frozen=True):
    content: bytes


class LastMetrics(Message, frozen=True):
    """The last metrics that were averaged, which may be none. This is a run's last message."""

    step: Count
    metrics: dict[Name, float] = {}
    rows: int = 0
    on: Subject = "reported"


class ScriptMember(Member):
    """Answers as any member does, but has its script make the model file and the scores."""

    _has_ended_script = False

    @property
    def _script(self) -> MemberScript:
        assert isinstance(self._pipeline, ScriptPipeline)
        assert self._pipeline.script
        return self._pipeline.script

    def handlers(self) -> Handlers:
        own: Handlers = {
            FetchTensor: self._give_tensor,
            Finish: self._take_final_model,
            LastMetrics: self._hear_last_metrics,
        }
        return {**super().handlers(), **self._script.metrics.handlers(), **own}

    def _tail(self, request: Train, model: Model, total_loss: float) -> Summand:
        """A script's loss goes with its other metrics, where enough members must have one."""
        self._coordinator.require(not request.score, "it asked for scores that only a script has")
        return super()._tail(request, model, 0.0)

    def _give_tensor(self, request: FetchTensor) -> FixedTensor:
        trainer = self._script.trainer
        fixed = {tensor.name: tensor for tensor in trainer.layout.of_role("fixed")}
        self._coordinator.require(request.name in fixed, "it asked for a tensor that is trained")
        return FixedTensor(trainer.fixed(fixed[request.name]))

    def _take_final_model(self, request: Finish) -> Ready | None:
        """End the script only once, since a member that is slow to answer gets this again."""
        if not self._has_ended_script:
            self._end_script(request)
        return Ready() if request.score else None

    def _end_script(self, request: Finish) -> None:
        """Keep the final model, and let the script run on to its end with it."""
        job = self._job
        folder = self._context.folder
        step = request.step
        trainer = self._script.trainer
        model = self._received.verified(request)
        weights = self._received.readable(model, self._learner, request.basis).weights
        tensors = trainer.layout.state_dict(weights, trainer.fixed)
        model_file.save(folder, job, self._schema, step, tensors, salt=self._received.salt())
        del tensors
        self._has_ended_script = True
        state = stored_state(memory.before(folder, step + 1))
        scores = {}
        try:
            scores = trainer.finish(weights, step, state, job.shows_rounds)
        except ScriptFailed as error:  # The model is safe by now, and the others need the ledger.
            self._context.emit(Warned(error.headline, private=error.output))
        self._script.metrics.hold({}, scores, step, is_final=True)

    def _hear_last_metrics(self, last: LastMetrics) -> Ready:
        if last.metrics:
            self._context.emit(Scored(**msgspec.structs.asdict(last)))
        return self._leave()
