"""This module states who learns what in a transfer job."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hanse import tasks
from hanse.disclosure import SERVED, UNAUDITED, Disclosure, Fact, View
from hanse.jobs import bookkeeping
from hanse.jobs.engines import MATCHING, cipher_name
from hanse.jobs.transfer.handover import instances
from hanse.jobs.transfer.settings import (
    LABEL_NOISE,
    ROWS_PER_INPUT,
    Features,
    Instances,
    Relations,
    Transfer,
)
from hanse.models.catalogue import Mlp
from hanse.preparation.categories import MIN_VALUE_ROWS
from hanse.preparation.settings import Unprotected
from hanse.privacy.settings import meaning
from hanse.protocols.psi.intersection import TO_LEADER, TO_RESPONDER

_SEMI_HONEST = ["The other follows the protocol, with true data."]
_TO_MULTIPLIER = ("ValueScale", "ProductKeys", "Vectors", "OpenedProducts")
_TO_SENDER = ("MatrixWidth", "MaskedProducts")
_MODEL_LEAKS = "A model can give away facts about the rows that it was trained on."


@dataclass
class _Statement:
    """A statement says what each role learns from one method."""

    headline: str
    target: list[Fact]
    source: list[Fact]
    limits: list[str]
    warnings: list[str] = field(default_factory=list)


def disclose(job: Transfer) -> Disclosure:
    if job.model.start:
        alone = View(job.target, [Fact("The earlier model.")], ["Any row of the earlier run."], [])
        purpose = f"{job.target} tunes an earlier run's model on its own rows."
        return Disclosure(
            purpose, job.protected_by, "Nothing is sent.", [alone], [_MODEL_LEAKS], []
        )
    clear = isinstance(job.protection, Unprotected)
    statement = _through_rows(job) if job.uses_common_rows else _through_columns(job)
    label = tasks.supervised(job.data.task).label_words
    statement.target.append(Fact(f"The label's {label}.", ("SourceLabel",)))
    if job.privacy:
        epsilon = job.privacy.epsilon
        statement.headline += f" The source's labels are randomised, with epsilon {epsilon:g}."
        statement.limits += [
            meaning(epsilon, 0, "with a row's true label as with another"),
            "Unprotected: the source's columns, what they predict, and the common classes.",
        ]
    hidden = ["An id that it does not have." if job.uses_common_rows else "An id."]
    if not (clear and job.uses_common_rows):
        hidden.append("A row of the other's, as it is (but see the limits).")
    return Disclosure(
        job=f"{job.source} helps {job.target} to a model ({job.model.kind}), by {job.method.kind}.",
        protection=job.protected_by,
        headline=statement.headline,
        views=[
            View(job.target, [*statement.target, bookkeeping.KEPT], hidden, _SEMI_HONEST),
            View(job.source, [*statement.source, bookkeeping.COPIED], hidden, _SEMI_HONEST),
        ],
        limits=[
            *statement.limits,
            f"{SERVED} A source that takes part sees when, and for how many rows.",
            UNAUDITED,
        ],
        warnings=statement.warnings,
    )


def _through_rows(job: Transfer) -> _Statement:
    """State what the methods that work through common rows show: features and relations."""
    by_features = isinstance(job.method, Features)
    statement = _features(job) if by_features else _relations()
    what = "representations" if by_features else "the source's columns"
    statement.headline = (
        f"NO PROTECTION: {what} travel in the clear, row by row."
        if isinstance(job.protection, Unprotected)
        else f"Encrypted: {what} travel under {cipher_name(job.protection)}."
    ) + f" Ids are matched privately (PSI), by {MATCHING[job.alignment.kind]}."
    matched = "How many ids the other has, and those that both have."
    statement.target.insert(0, Fact(matched, TO_LEADER))
    form = (
        "If too few ids match, whether the source's are hashes, numbers or text, and their letter "
        "case."
    )
    statement.target.insert(1, Fact(form, ("IdForm",)))
    statement.source.insert(0, Fact(matched, TO_RESPONDER))
    statement.source.insert(1, Fact("How many inputs the target takes part with.", _TO_SENDER))
    assert isinstance(job.method, Features | Relations)
    statement.limits.append(
        f"A sum has {job.method.rows_per_input} common rows for each input, so a row shows in it "
        "about as it does in any fitted model: more so if it stands out in the target's columns."
    )
    if job.method.rows_per_input < ROWS_PER_INPUT:
        statement.warnings.append(
            f"With method.rows_per_input under {ROWS_PER_INPUT}, each party can learn much of the "
            "other's values in the common rows."
        )
    statement.limits.append("A party that adds made-up ids learns whether the other has those too.")
    return statement


def _features(job: Transfer) -> _Statement:
    gradient = Fact(
        "In each step, its own network's gradient, summed over the rows. The number of the "
        "other's weights, and the rough size of its representations.",
        ("Curvature", *_TO_MULTIPLIER, *_TO_SENDER),
    )
    return _Statement(
        "",
        [
            gradient,
            Fact("The loss, each class's share of the source's rows, and scores.", ("LabelMeans",)),
        ],
        [
            gradient,
            Fact(
                "How many rows the target predicts for.",
                ("NextStep", "TrainingFinished", "PredictionRequest"),
            ),
        ],
        ["From a few predictions the target can work out the source's share, and do without it."],
        [] if job.privacy else list(_label_warnings(job)),
    )


def _label_warnings(job: Transfer) -> Iterator[str]:
    assert isinstance(job.method, Features)
    if isinstance(job.model, Mlp) and job.model.hidden:
        yield (
            "Hidden layers give the target more equations than there are common rows, so expect it "
            'to learn most of their labels. Add [privacy], or set model.kind = "linear".'
        )
    if job.method.noise < LABEL_NOISE:
        yield f"With method.noise under {LABEL_NOISE:g}, the target learns more of the labels."


def _relations() -> _Statement:
    return _Statement(
        "",
        [
            Fact(
                "The correlation of each of its inputs with each of the source's, over the common "
                "rows. Their names, if the source agrees.",
                ("InputNames", *_TO_MULTIPLIER),
            ),
            Fact("The source's model.", ("SourceModel",)),
        ],
        [],
        [_MODEL_LEAKS],
    )


def _through_columns(job: Transfer) -> _Statement:
    """State what the methods that work through common columns show: parameters and instances."""
    shared = (
        "The columns that both have, with the source's means and deviations, and those of the "
        f"target's own text values that the source has in {MIN_VALUE_ROWS} rows."
    )
    has = (
        "The names of the target's columns, and which of its own common text values the target has."
    )
    statement = _Statement(
        "The source hands over a model, as it is. No row travels.",
        [
            Fact(shared, ("SharedSchema", "Size", "Blinded", "Matched")),
            Fact("The source's model.", ("SourceModel",)),
        ],
        [Fact(has, ("TargetColumns", "Parameters", "Evaluated"))],
        [_MODEL_LEAKS],
    )
    if isinstance(job.method, Instances):
        means = "Over the target's rows, the mean of each shared input and of its square"
        if isinstance(job.protection, Unprotected):
            statement.headline = (
                "NO PROTECTION: the source gets exact means, and hands over a model."
            )
            statement.source.append(Fact(f"{means}.", ("Moments",)))
        else:
            budget = f"epsilon {job.method.epsilon:g} and delta {instances.DELTA:g}"
            statement.headline += f" Noise protects each row in the target's means, with {budget}."
            statement.source.append(Fact(f"{means}, with noise.", ("Moments",)))
    return statement
