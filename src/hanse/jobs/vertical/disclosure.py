"""Who learns what in a vertical job: the statements of its stages, put together."""

from itertools import chain

from hanse.core.settings import COORDINATOR
from hanse.disclosure import SERVED, UNAUDITED, Disclosure, Fact, View
from hanse.jobs import bookkeeping
from hanse.jobs.engines import MATCHING, Lattice, cipher_name
from hanse.jobs.vertical.algorithms.regression import disclosure as regression
from hanse.jobs.vertical.algorithms.trees import disclosure as trees
from hanse.jobs.vertical.screening import disclosure as screening
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.statement import Statement, encrypted
from hanse.models.boosting import Trees
from hanse.privacy.settings import PrivacyBudget, meaning
from hanse.protocols.psi.intersection import TO_LEADER, TO_RESPONDER

_FOLLOW = "The others follow the protocol, with true data."


def disclose(job: Vertical, outputs: int | None, rows: int | None) -> Disclosure:
    """`outputs` and `rows` are the label holder's, where its data is at hand."""
    stages = [screening.state(job, job.screening)] if job.screening else []
    if isinstance(job.model, Trees):
        stages.append(trees.state(job, job.model, outputs, rows))
    elif job.model:
        stages.append(regression.state(job, job.model, rows))
    matching = _matching(job)
    served = [_serving(job)] if job.model else []
    noised = [_noise(job, job.privacy, rows)] if job.privacy else []
    purpose = ", and then ".join(stage.purpose for stage in stages or [matching])
    stages += [*served, *noised]
    return Disclosure(
        job=f"{len(job.parties)} parties with different columns {purpose}.",
        protection=job.protection.kind,
        headline=" ".join([_headline(job), *(stage.purpose for stage in noised)]),
        views=_views(job, [matching, *stages]),
        limits=[*chain(*(stage.limits for stage in (*stages, matching))), UNAUDITED],
        warnings=[warning for stage in stages for warning in stage.warnings],
    )


def _headline(job: Vertical) -> str:
    ids = f"Ids are matched privately, by {MATCHING[job.alignment.kind]}."
    if not job.uses_columns:
        return ids
    if not encrypted(job):
        seen = "the gradients, and so the labels" if isinstance(job.model, Trees) else "any labels"
        return f"NO PROTECTION: feature holders see {seen}."
    what = "labels and columns"
    if job.model:
        what = "gradients" if isinstance(job.model, Trees) else "scores and residuals"
    return f"Encrypted: {what} travel under {cipher_name(job.protection)}. {ids}"


def _views(job: Vertical, stages: list[Statement]) -> list[View]:
    apart = ["The coordinator shares its key with nobody."] if job.coordinator else []
    paid = [Fact("From its pay, its share of the model's gain.")] * bool(job.incentives)
    views = [
        View(
            job.label_holder,
            [*(fact for stage in stages for fact in stage.label_holder), bookkeeping.KEPT],
            [text for stage in stages for text in stage.hidden_from_label_holder],
            [_FOLLOW, *apart],
        ),
        View(
            job.feature_holders[0] if len(job.parties) == 2 else "Each feature holder",
            [
                *(fact for stage in stages for fact in stage.feature_holder),
                bookkeeping.COPIED,
                *paid,
            ],
            [text for stage in stages for text in stage.hidden_from_feature_holder],
            [_FOLLOW, *apart],
        ),
    ]
    if job.coordinator:
        asked = Fact(
            "Uniformly masked numbers to decrypt: so about how many inputs each party has, and "
            "how many steps the run takes.",
            ("Announcements", "MaskedProducts", "Multiplied"),
        )
        never = "An id, value, label, gradient or coefficient."
        views.append(
            View(
                COORDINATOR,
                [asked, bookkeeping.COPIED],
                [never],
                ["The others follow the protocol."],
            )
        )
    return views


def _noise(job: Vertical, budget: PrivacyBudget, rows: int | None) -> Statement:
    if isinstance(job.model, Trees):
        return Statement(
            f"Noise hides each row's bins in the feature holders' sums, with {budget}.",
            [Fact("Those sums have noise. Its size, and how much is spent.", ("RemainingBudget",))],
            [Fact("How many levels of trees to plan its noise for.", ("PlannedLevels",))],
            limits=[
                meaning(budget.epsilon, budget.delta, "with a row in its own bins as in others"),
                "That is of a feature holder's sums. Unprotected: the labels; where its bins are "
                "cut, and their number; "
                "and the side that each row takes at each of its splits, which is exact.",
            ],
            warnings=budget.cautions(rows or 0),
        )
    return Statement(
        f"Noise hides each label in the feature holders' gradients, with {budget}.",
        [],
        [Fact("The labels enter only its first gradient, with noise whose size it is told.")],
        limits=[
            meaning(budget.epsilon, budget.delta, "with a row's true label as with another"),
            "That is of all that feature holders get. Unprotected: every party's columns, and the "
            "number of classes.",
        ],
        warnings=budget.cautions(rows or 0),
    )


def _serving(job: Vertical) -> Statement:
    told = "the side of any of its splits" if isinstance(job.model, Trees) else "its score"
    return Statement(
        "serve the model",
        [Fact(f"With hanse serve, for any id: whether each party has it, and {told}.")],
        [Fact("With hanse serve, every id that is asked about and when, EVEN ONE THAT IT LACKS.")],
        limits=[
            f"{SERVED} Only a feature holder's rate limit and its log keep {job.label_holder} "
            "from asking about every id."
        ],
    )


def _matching(job: Vertical) -> Statement:
    quantum = "A recording of the run could be read with a large quantum computer."
    if job.uses_columns and isinstance(job.protection, Lattice):
        quantum = "A large quantum computer could test guesses of ids against a recording."
    return Statement(
        "find the ids that they share",
        label_holder=[
            Fact(
                "How many ids each other party has, and which of its own each has.",
                TO_LEADER,
            ),
            Fact(
                "Who has a test file, and who has each column that the job names.", ("FileSummary",)
            ),
        ],
        feature_holder=[
            Fact(
                f"How many ids {job.label_holder} has, and those that all have.",
                TO_RESPONDER,
            )
        ],
        hidden_from_label_holder=["An id that it does not have."],
        hidden_from_feature_holder=[
            "An id that it does not have" + ", unless it serves" * bool(job.model) + "."
        ],
        limits=["A party that adds made-up ids learns whether the other has those too.", quantum],
    )
