"""This module states who learns what from a regression or a scorecard."""

from hanse import tasks
from hanse.disclosure import Fact
from hanse.jobs.vertical.algorithms.regression.points import drops_wrong_signs
from hanse.jobs.vertical.settings import FEW_ROWS, Linear, Scorecard, Vertical
from hanse.jobs.vertical.statement import ModelDisclosure, Statement, encrypted, how_sent
from hanse.privacy.settings import PrivacyBudget, meaning

_PRODUCT = "ProductKeys", "Vectors", "OpenedProducts"
_REDUCIBLE_ROWS = 1000
"""This leaves a margin: the simplest lattice reduction works on 50 rows, and fails on 100."""


def of_model(job: Vertical, model: Linear, rows: int | None) -> ModelDisclosure:
    """State what each role learns from fitting the regression and from scoring with it."""
    return ModelDisclosure(
        training=_training(job, model, rows),
        encrypted_values="scores and residuals",
        seen_without_protection="feature holders see any labels",
        served="its score",
        hides_label_counts=False,
    )


def of_noise(budget: PrivacyBudget, rows: int | None) -> Statement:
    """State what `[privacy]` protects, and what it leaves exact."""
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


def whole_points(model: Linear) -> str | None:
    """Say what a part of a score is rounded to, if that is a scorecard's whole points."""
    if not (isinstance(model, Scorecard) and model.has_whole_points):
        return None
    return f"whole points, of which {model.points_to_double:g} double the odds"


def _label_holder(job: Vertical, model: Linear) -> list[Fact]:
    several = len(job.parties) > 2
    products = [*_PRODUCT, "MaskedProducts"]
    if job.coordinator:
        products.append("Announcements")
    totals = "Three" if job.privacy else "The loss, and three"
    masking = " Each one's part of those is masked." if several else ""
    when = "At the end"
    if model.evaluate_every:
        when += f", and every {model.evaluate_every} epochs"
    scored = "training and test" if tasks.named(job.data.task).has_classes else "scored"
    if job.validation_fraction:
        scored = f"validation row, and every {scored}"
    return [
        Fact("Each party's number of inputs.", ("InputCount", "CheckpointState", "ShareSaved")),
        Fact(
            f"At each step, the scores of the training rows, {how_sent(job)}, and the product of "
            f"its own inputs with {_whose_scores(job)}.",
            tuple(products),
        ),
        Fact(
            f"{totals} totals a step over the feature holders' scores and gradients.{masking}",
            ("Keys", "Parcels", "Masked", "Shares") if several else ("Clear",),
        ),
        Fact(
            f"{when}, each feature holder's part of the score of every {scored} row. In "
            "prediction, that of every row that it asks about. Each is rounded to "
            f"{whole_points(model) or '1/32 of their deviation'}.",
            ("PartialScores",),
        ),
    ]


def _feature_holder(job: Vertical) -> list[Fact]:
    announced = ["ProblemShape", "Resume", "Epoch", "Totals", "ScoreRequest", "Calibrated"]
    other_scores = ""
    if len(job.parties) > 2:
        announced += ["Invitation", "Roll", "Neighbours", "Parcels", "Delivered"]
        other_scores = f" and with {_whose_scores(job)} scores"
    slopes = "" if job.privacy else ", and the slopes that calibrate the scores"
    return [
        Fact(
            "The number of classes, the most inputs that a party has, three totals a step over the "
            "feature holders' scores and gradients, the size of the largest residual to a power of "
            f"two{slopes}.",
            tuple(announced),
        ),
        Fact(
            f"At each step, the residuals of the training rows, {how_sent(job)}, and the product "
            f"of its own inputs with those{other_scores}: its gradient.",
            _PRODUCT if job.coordinator else (*_PRODUCT, "MaskedProducts"),
        ),
        Fact("Its own coefficients. In prediction, which of its ids are asked about."),
    ]


def _whose_scores(job: Vertical) -> str:
    return "the sum of the other parties'" if job.coordinator else "each other party's"


def _training(job: Vertical, model: Linear, rows: int | None) -> Statement:
    hidden = ["Another party's coefficients."]
    labels = "A label or a residual in the clear (but see the limits)."
    screened = job.screening and (job.screening.correlations or job.screening.encode)
    name = tasks.supervised(job.data.task).linear_model_words
    return Statement(
        "build a scorecard" if isinstance(model, Scorecard) else f"fit a {name}",
        _label_holder(job, model),
        _feature_holder(job),
        [] if screened else hidden,
        [*hidden, labels] if encrypted(job) else hidden,
        _limits(job, model, rows),
        _warnings(job, model, rows),
    )


def _limits(job: Vertical, model: Linear, rows: int | None) -> list[str]:
    batch = min(model.batch_size or rows or 0, rows or model.batch_size or 0)
    unknowns = f" Here a step has up to {batch:,} rows." if batch else ""
    limits = [
        "A gradient is one equation for each of a party's inputs, in as many unknowns as there are "
        f"rows. So a step must have {FEW_ROWS} rows for each input of the widest party, and no "
        f"input may single out fewer than {FEW_ROWS} rows.{unknowns} That is no guarantee. "
        "Gradients are exact, equations add up over steps and runs, and a far outlier or two "
        "nearly equal inputs can still show a row's label.",
        "The gradient of a category shows about how many of its rows have each label, and exactly "
        "how many if the label holder has no columns.",
        "A part of a score is a weighted sum of a feature holder's columns, and each class beyond "
        "two adds another. With as many sums as it has inputs, those are roughly known up to a "
        "linear map. Over a few categories or bins, a score shows which rows have the same ones.",
    ]
    if job.privacy:
        # With noise, the first two are not true.
        del limits[:2]
    if drops_wrong_signs(model):
        limits.append(
            "Each party drops its own terms that have the wrong sign, and tells nobody. Its part "
            "of a score is then a sum of fewer columns, and so shows those more plainly."
        )
    if job.screening and job.screening.correlations:
        limits.append(
            "With the correlations, a label holder that has as many columns of numbers as a "
            "feature holder can solve for its coefficients, and so undo that map."
        )
    if job.coordinator:
        limits.append(
            "A party that has the coordinator's key can read the others' scores and residuals, "
            "and so the labels."
        )
    return limits


def _warnings(job: Vertical, model: Linear, rows: int | None) -> list[str]:
    warnings = []
    if (
        rows
        and rows < _REDUCIBLE_ROWS
        and tasks.named(job.data.task).has_classes
        and not job.privacy
    ):
        warnings.append(
            "With so few rows, a feature holder may take its gradient apart into the labels, "
            "above all if the label holder has no column of numbers."
        )
    if job.screening and job.screening.encode:
        warnings.append(
            "The label holder knows every weight of evidence. From the scores, it can work out a "
            "feature holder's coefficients, and with few columns each row's bins too."
        )
    if model.batch_size:
        warnings.append(
            "Batches give far more equations than all rows at once do, and can leave a row alone "
            "in its category. A feature holder may work out labels. Remove model.batch_size."
        )
    if model.evaluate_every:
        warnings.append(
            "Each evaluation shows the label holder another weighted sum of a feature holder's "
            "columns. With as many as it has inputs, those are known up to a linear map."
        )
    return warnings
