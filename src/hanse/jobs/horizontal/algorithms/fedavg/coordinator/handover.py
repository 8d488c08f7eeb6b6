"""The end of a run: every member gets the final model, and the ledger is closed."""

from dataclasses import dataclass

from msgspec.structs import replace

from hanse.aggregation.aggregator import ATTEMPTS, Aggregator
from hanse.core.errors import listing
from hanse.core.settings import COORDINATOR
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms.fedavg import proofs
from hanse.jobs.horizontal.algorithms.fedavg.messages import Finish
from hanse.jobs.horizontal.algorithms.fedavg.payments.accounts import Payments
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.kind import MODEL_FILE
from hanse.net.wire import Message


@dataclass(frozen=True)
class Handover:
    """Gives the final model to the members that have not had it for scoring, and ends the run."""

    pipeline: RoundPipeline
    aggregator: Aggregator
    payments: Payments
    final: Finish
    """This has the final model and its proof, and asks for no score."""

    def for_scoring(self) -> Finish:
        """Give the signed request that members keep the final model and score it."""
        return proofs.for_members(self.pipeline, replace(self.final, score=True))

    def conclude(self, awaited: set[str], holders: list[str], outcome: Message) -> None:
        """Close the ledger, send the run's last message, and warn of any member that missed it."""
        aggregator = self.aggregator
        present = self._hand_out_and_close(awaited, holders)
        told = aggregator.confirm(outcome, sorted(present))
        told.update(holders)
        if missed := sorted(set(aggregator.names) - told - aggregator.excluded):
            owner = min(told - aggregator.excluded) if self.final.model.sealed else COORDINATOR
            advice = f"Pass on {owner}/{MODEL_FILE}."
            warning = Warned(f"{listing(missed)} missed the final model. {advice}")
            self.pipeline.context.emit(warning)

    def _hand_out_and_close(self, awaited: set[str], holders: list[str]) -> set[str]:
        """Send the model to those that lack it, close the ledger, and give who was present.

        This is tried again for any member whose connection is lost just then.
        """
        aggregator = self.aggregator
        closed: set[str] = set()
        for _ in range(ATTEMPTS):
            present = aggregator.await_present(awaited.issubset)
            if closed and present <= closed:
                break
            lacking = present.difference(holders, aggregator.excluded, closed)
            aggregator.tell(proofs.for_members(self.pipeline, self.final), sorted(lacking))
            closed = self.payments.close(self.final.step, sorted(present))
            awaited = present
        return present
