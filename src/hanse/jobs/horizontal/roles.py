"""A horizontal job from start to end: agree, measure, then train or describe."""

from collections.abc import Iterator
from typing import Protocol

from msgspec.structs import replace

from hanse.aggregation import keys
from hanse.aggregation.aggregator import Aggregator, Ready
from hanse.aggregation.protections import Ckks
from hanse.aggregation.summation import summation
from hanse.core.errors import InputError, listing
from hanse.core.settings import COORDINATOR
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.events import Began, Loaded, Warned
from hanse.incentives.settings import HorizontalContribution
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.horizontal import vocabulary
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint, messages
from hanse.jobs.horizontal.algorithms.fedavg.coordinator import Leader
from hanse.jobs.horizontal.algorithms.fedavg.member import Member
from hanse.jobs.horizontal.algorithms.fedavg.noisy_pipeline import PrivateParties, PrivateRows
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracted import Contracted
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.jobs.horizontal.algorithms.statistics_report import Described
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import (
    agreement,
    joint_statistics,
    noisy_categories,
    noisy_statistics,
    text_values,
)
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.noisy_statistics import Sizes
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import RoleContext
from hanse.models.learner import Learner
from hanse.preparation import categories, cautions, labels
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import Summand
from hanse.simulation.faults import SimulatedFaults
from hanse.training.parts.personal import Layers
from hanse.training.warm_start import WarmStart


class Learners(Protocol):
    def __call__(self, schema: Schema, narrow: bool = False) -> Learner: ...


def coordinator(
    site: RoleContext,
    job: Horizontal,
    test: Rows | None,
    learners: Learners,
    start: WarmStart | None,
    words: list[str],
) -> None:
    site.emit(Loaded(0, len(test) if test else 0))
    if isinstance(job.incentives, HorizontalContribution) and not test:
        raise InputError(
            "Contribution is measured on rows of the coordinator's. Set coordinator.test."
        )
    cohort, resumed = Aggregator(job, site), checkpoint.latest(site.folder, site.emit)
    register = enrolment.Register(site, [test] if test else [], begun=cohort.has_summed)
    if resumed:
        site.muster(lambda names: True)
        register.enrol(cohort.names)
        census = resumed[0].census
        spending = _spending(job, site, census.schema, None, scored=not test)
    else:
        register.enrol_all()
        census, spending = _found(site, job, cohort, learners, start, words, scored=not test)

    if not job.model:
        if spending:
            columns = noisy_statistics.describe(cohort, job, census, spending)
        else:
            columns = joint_statistics.describe(cohort, census, job.protection.min_rows)
        with bookkeeping.kept(site, job) as booked:
            if spending:
                booked.emit(spending.spent)
            cohort.ask(joint_statistics.Published(census, columns), Ready)
        site.emit(Described(columns))
        return
    if job.contracts and not (test or census.test_rows):
        raise InputError(
            "Scores have no noise, so under contracts they cannot be of the training rows. "
            "Give test rows, or set data.test_fraction."
        )

    census = replace(census, schema=start.schema(census.schema)) if start else census
    labels.announce(census.schema, site.emit)
    recipe = _recipe(site, job, census, learners, spending)
    examples = census.schema.examples(test) if test else None
    state = resumed or (checkpoint.Progress(census=census), recipe.initial(start))
    leader = Leader(recipe, spending, cohort, examples, *state)
    del state, resumed  # or the first weights would stay in memory
    leader.lead()


def member(
    site: RoleContext,
    job: Horizontal,
    holding: LocalData,
    learners: Learners,
    script: SimulatedFaults,
    price: float | None,
) -> None:
    channel, everyone = site.channels[COORDINATOR], len(site.identity.roster) - 1
    opening = channel.receive_any(enrolment.Enrol, messages.Begin)
    if isinstance(opening, enrolment.Enrol):
        enrolment.answer(site, holding.parts, channel, opening)
        opening = channel.receive_any(agreement.Survey, messages.Begin)
    else:
        enrolment.returning(site, holding.parts)
    if isinstance(opening, agreement.Survey):
        draft = agreement.answer(channel, job, holding)
        spending = _spending(job, site, draft.schema, holding, draft.scored)
        text_values.offer(site, job, draft.schema, holding, spending)
        if job.agrees_words:
            vocabulary.offer(site, job, holding.train)
        for caution in cautions.of_ranges(job.data, holding.train):
            site.emit(Warned(caution))
        keys.take(site, job)
        for summand in _own_census(site, job, holding, spending):
            summation(job, site).contribute(channel, summand, everyone)

    if not job.model:
        site.emit(Loaded(len(holding.train), 0))
        request = channel.receive(joint_statistics.Count)
        if spending := _spending(job, site, request.schema, holding, scored=False):
            summand = noisy_statistics.own_histograms(request, holding, spending)
        else:
            summand = joint_statistics.own_histograms(request, holding)
        summation(job, site).contribute(channel, summand, everyone)
        with bookkeeping.copied(site, job):
            published = channel.receive(joint_statistics.Published)
            noisy_statistics.warn(published.census, site.emit)
            site.emit(Described(published.columns))
            channel.send(Ready())
        return

    begin = opening if isinstance(opening, messages.Begin) else channel.receive(messages.Begin)
    schema = begin.census.schema
    spending = _spending(job, site, schema, holding, begin.scored)
    if spending and spending.covers_categories:
        holding = noisy_categories.trainable(job.data, schema, holding, site.emit)
    site.emit(Loaded(len(holding.train), holding.test_rows, labels.counts(schema, holding.train)))
    labels.announce(schema, site.emit)
    for caution in cautions.of_training(job.data, schema, holding):
        site.emit(Warned(caution))
    noisy_statistics.warn(begin.census, site.emit)
    _check_private(job, learners, schema)
    recipe = _recipe(site, job, begin.census, learners, spending, begin.grid, price)
    Member(recipe, spending, begin, holding, script).take_part()


def _found(
    site: RoleContext,
    job: Horizontal,
    cohort: Aggregator,
    learners: Learners,
    start: WarmStart | None,
    words: list[str],
    scored: bool,
) -> tuple[JointStatistics, Spending | None]:
    """The coordinator's side of all that comes before the rounds: agreeing, then measuring."""
    site.emit(Began("Agreeing on the data"))
    draft = agreement.agree(cohort, job, site.emit)
    draft = start.draft(draft) if start else draft
    cohort.tell(agreement.Draft(draft, scored), cohort.names)
    spending = _spending(job, site, draft, None, scored)
    _warn_outside_the_budget(site, job, draft, spending)

    schema = text_values.agree(site, job, cohort, draft, spending)
    words = vocabulary.agree(site, job, cohort) if job.agrees_words else words
    schema = replace(schema, words=words)
    schema = start.schema(schema) if start else schema
    _check_private(job, learners, schema)

    keys.relay(site, job, schema)
    if not (spending and job.noised_scales):
        min_rows = 0 if start else job.protection.min_rows  # an earlier model keeps its scales
        return joint_statistics.take_census(cohort, schema, min_rows, site.emit), spending
    cohort.tell(Sizes(schema), cohort.names)
    return noisy_statistics.take_census(cohort, job, schema, spending, site.emit), spending


def _spending(
    job: Horizontal, site: RoleContext, schema: Schema, holding: LocalData | None, scored: bool
) -> Spending | None:
    return Spending(job, site, schema, holding, scored) if job.privacy else None


def _warn_outside_the_budget(
    site: RoleContext, job: Horizontal, draft: Schema, spending: Spending | None
) -> None:
    if spending and job.agrees_words:
        site.emit(Warned("No noise protects which words are in use. Give text.vocabulary."))
    names = [column.name for column in categories.undecided(draft)]
    if spending and names and not spending.covers_categories:
        found = f"No noise hides a whole member from the common values of {listing(names)}."
        site.emit(Warned(f"{found} Declare them in data.categories."))


def _check_private(job: Horizontal, learners: Learners, schema: Schema) -> None:
    if job.model and (job.privacy or job.contracts):
        learners(schema).check_private(not job.privacy or job.privacy.unit == "row")


def _own_census(
    site: RoleContext, job: Horizontal, holding: LocalData, spending: Spending | None
) -> Iterator[Summand]:
    channel = site.channels[COORDINATOR]
    if not (spending and job.noised_scales):
        return iter(
            [
                joint_statistics.own_census(
                    channel.receive(joint_statistics.Measure), holding, spending
                )
            ]
        )
    schema = channel.receive(Sizes).schema
    return noisy_statistics.own_census(channel, job, schema, holding, spending)


def _recipe(
    site: RoleContext,
    job: Horizontal,
    census: JointStatistics,
    learners: Learners,
    spending: Spending | None,
    grid: float = 0.0,
    price: float | None = None,
) -> RoundPipeline:
    learner, narrow = learners(census.schema), learners(census.schema, True) if job.weak else None
    if job.strategy and (job.strategy.shift or job.strategy.flip) and not census.schema.image:
        raise InputError("strategy.shift and strategy.flip are for images, and this is a table.")
    if isinstance(job.personal, Layers) and job.personal.last >= len(learner.layers()):
        raise InputError(
            f"personal.last must leave a layer to share, and the model has {len(learner.layers())}."
        )
    if isinstance(job.protection, Ckks):
        from hanse.jobs.horizontal.algorithms.fedavg.ckks_round import (
            CkksRound,  # which needs an extra
        )

        return CkksRound(job, site, census, learner)
    if job.contracts:
        return Contracted(job, site, census, learner, job.contracts, price)
    if not (job.privacy and spending):
        return RoundPipeline(job, site, census, learner, narrow=narrow)
    if job.privacy.unit == "row":
        return PrivateRows(job, site, census, learner, spending)
    return PrivateParties(job, site, census, learner, spending, grid=grid)
