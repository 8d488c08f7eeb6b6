"""The coordinator's accounts: who may take part, what each is owed, and the ledger of both."""

from collections.abc import Sequence

import numpy as np

from hanse.aggregation.aggregator import Aggregator
from hanse.core.errors import RunError
from hanse.data.schema import Examples
from hanse.events import Credited, Spent, Warned
from hanse.incentives import money
from hanse.incentives.free_riders import FreeRiderDetector
from hanse.incentives.settings import HorizontalContribution
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracted import Contracted
from hanse.jobs.horizontal.algorithms.fedavg.payments.contribution import Appraiser, Values
from hanse.jobs.horizontal.algorithms.fedavg.payments.market import Market
from hanse.jobs.horizontal.algorithms.fedavg.payments.report import Barred
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.jobs.same_columns.spending import Spending
from hanse.ledger import keeping
from hanse.ledger.entries import Line
from hanse.protocols.secure_aggregation.sums import Sum
from hanse.training.global_model import Model


class Payments:
    def __init__(
        self,
        recipe: RoundPipeline,
        spending: Spending | None,
        cohort: Aggregator,
        test: Examples | None,
        first: Model,
        values: Values,
    ) -> None:
        self._recipe, self._spending, self._cohort = recipe, spending, cohort
        self._job, self._site, self._scores_here = recipe.job, recipe.site, bool(test)
        job, self.values = self._job, values
        measured = job.incentives if isinstance(job.incentives, HorizontalContribution) else None
        self._appraiser = Appraiser(recipe, measured, test) if measured and test else None
        self._market = Market(recipe, cohort) if isinstance(recipe, Contracted) else None
        self._watch = (
            FreeRiderDetector(first.weights.parameters, recipe.everyone) if job.watches else None
        )
        self._keeper = bookkeeping.keeper(self._site, job)
        self._book, self._most_spent = self._keeper.state, (0.0, 0.0)

    def convene(self) -> None:
        """Before a round, and before the end: settle who is out, and how many can be paid."""
        cohort, barred = self._cohort, self._book.forfeited
        if self._market:
            self._market.offer()
            cohort.excluded = barred | (set(cohort.names) - self._market.signed.keys())
            cohort.room = self._market.room(barred)
        else:
            cohort.excluded, cohort.room = set(barred), len(cohort.names) - len(barred)
        if cohort.room < len(cohort.names):
            self._check_room()

    def settle(self, step: int, before: Model, after: Model, totals: Sequence[Sum]) -> None:
        """After a round, which has no totals if it was void."""
        names, riders = [name for total in totals for name in total.parties], {}
        if totals and (self._watch or self._appraiser):
            changes, start = self._recipe.changes(before, step, totals), before.weights
            if self._appraiser:
                ends = start, after.weights
                self.values = self._appraiser.after(self.values, step, ends, totals, changes)
            if self._watch:
                clarity = self._market.clarity(names) if self._market else np.ones(len(names))
                riders = self._watch.riders(start.parameters, names, changes, clarity)
        lines = [self._line(name, step) for name in names]
        self._keeper.enter(
            "step", step, lines, names, after.digest(), bookkeeping.privacy(self._spent)
        )
        self._report_spent(step)
        for name in sorted(riders.keys() - self._book.forfeited):
            self._site.emit(Barred(name, step, riders[name]))
            self._site.emit(Warned(f"{name} sends {riders[name]}. It is shut out, and unpaid."))
            self._keeper.enter("forfeit", step, [Line(party=name, pay=-self._book.owed[name])])

    def close(self, step: int, present: Sequence[str]) -> set[str]:
        """Gives those whose copies of the ledger are complete."""
        if self._appraiser:
            each = {name: self.values.get(name, (0.0, 0.0)) for name in self._cohort.names}
            self._site.emit(credited := Credited.of("validation loss", each))
            bookkeeping.pay_shares(self._keeper, step, credited)
        model = bookkeeping.model(self._site)
        told = self._keeper.close(step, present, model, model, bookkeeping.privacy(self._spent))
        self._report_spent(0)
        bookkeeping.announce(self._site, self._keeper)
        return told

    @property
    def _spent(self) -> Spent | None:
        return self._spending.spent if self._spending else None

    def _report_spent(self, step: int) -> None:
        """As the members have told it, in their lines of the last entry."""
        told = filter(None, (line.spent for line in self._book.last.lines))
        if spent := [(float(one.epsilon), float(one.delta)) for one in told]:
            self._most_spent = max(self._most_spent, *spent)
            self._site.emit(Spent(*self._most_spent, step))

    def _line(self, name: str, step: int) -> Line:
        if not self._market:
            return Line(party=name)
        contract = self._market.signed[name]
        pay = keeping.due(self._book, name, step, contract.pay)
        return Line(party=name, pay=pay, rho=money.exact(contract.rho))

    def _check_room(self) -> None:
        job, cohort, everyone = self._job, self._cohort, len(self._cohort.names)
        usual = job.quorum(job.cohort(everyone)) if job.protected else 3 if job.defence else 1
        in_a_round, left = job.training.quorum or usual, everyone - len(cohort.excluded)
        at_the_end = job.quorum(everyone) if job.protected and not self._scores_here else 1
        way_out = "Or lower training.quorum or protection.min_parties."
        if left < (needed := max(in_a_round, at_the_end)):
            raise RunError(
                f"{left} of the {everyone} members are in, and the job's sums need {needed}. The "
                f"rest have declined, are away or are shut out. Raise the job's prices. {way_out}"
            )
        if cohort.room < in_a_round:
            raise RunError(
                f"The budget pays {cohort.room} in a round, and the job's sums need {in_a_round}. "
                f"Members ask less than the job supposes, so lower its prices. {way_out}"
            )
