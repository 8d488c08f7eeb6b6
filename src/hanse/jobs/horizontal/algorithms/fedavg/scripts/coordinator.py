"""The coordinator's side of the rounds, where scripts train and score."""

from collections.abc import Sequence

from hanse.events import Began, Scored, Warned
from hanse.jobs.horizontal.algorithms.fedavg.coordinator.rounds import RoundCoordinator
from hanse.jobs.horizontal.algorithms.fedavg.scripts.layout import Layout, Tensor
from hanse.jobs.horizontal.algorithms.fedavg.scripts.member import (
    FetchTensor,
    FixedTensor,
    LastMetrics,
)
from hanse.jobs.horizontal.algorithms.fedavg.scripts.metrics import JointMetrics
from hanse.net.channel import Lost
from hanse.protocols.secure_aggregation.sums import Sum
from hanse.training import model_file


class ScriptCoordinator(RoundCoordinator):
    """Runs the usual rounds. It runs no script, and so knows the model only as named tensors."""

    _last: Scored | None = None

    @property
    def _metrics(self) -> JointMetrics:
        return JointMetrics(self._job, self._context, self._aggregator)

    def _members_score(self, step: int) -> bool:
        return False

    def _read_tails(self, step: int, tails: Sequence[Sum], with_score: bool) -> float | None:
        """Average what the round's scripts have reported, and give any loss among that."""
        super()._read_tails(step, tails, with_score)
        members = [name for tail in tails for name in tail.parties]
        found = self._report(self._metrics.of_round(step, members))
        loss = next((one.metrics.get("loss") for one in found if one.on == "reported"), None)
        if loss is None and self._job.training.tolerance and step == 1:
            text = "training.tolerance follows the loss, which the scripts do not report."
            self._context.emit(Warned(f"{text} Have them call round.report(loss=...)."))
        return loss

    def _report(self, found: list[Scored]) -> list[Scored]:
        for scored in found:
            self._context.emit(scored)
            self._last = scored
        return found

    def _finish(self) -> None:
        """Give every member the final model, hear how it does, and close the ledger."""
        aggregator = self._aggregator
        context = self._context
        step = self._progress.step
        context.emit(Began("Handing out the final model"))
        self._model = self._pipeline.final(self._model, aggregator)
        awaited = aggregator.await_present(lambda names: len(names) == len(aggregator.names))
        present = sorted(awaited)
        if not self._model.sealed:
            layout = self._pipeline.learner
            assert isinstance(layout, Layout)
            tensors = layout.state_dict(self._model.weights, lambda one: self._fetch(one, present))
            model_file.save(context.folder, self._job, self._schema, step, tensors)
            del tensors
        handover = self._handover()
        holders = sorted(aggregator.confirm(handover.for_scoring(), present))
        self._report(self._metrics.of_final_model(step, holders))
        last = self._last
        outcome = LastMetrics(step)
        if last:
            outcome = LastMetrics(last.step, last.metrics, last.rows, last.on)  # type: ignore[arg-type]
        handover.conclude(awaited, holders, outcome)

    def _fetch(self, tensor: Tensor, members: Sequence[str]) -> bytes:
        """Get a tensor that is never trained, which completes the model file."""
        for name in members:
            answers = self._aggregator.poll(FetchTensor(tensor.name), FixedTensor, [name])
            if answer := answers.get(name):
                is_right = tensor.has_content(answer.content)
                self._context.channels[name].require(is_right, "its frozen tensor is another")
                return answer.content
        raise Lost("No member is left to give the model's frozen tensors.")
