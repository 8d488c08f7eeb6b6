"""This module states who learns what from training and scoring on shares."""

from dataclasses import replace

from hanse import tasks
from hanse.core.errors import listing
from hanse.disclosure import Fact
from hanse.jobs.vertical.algorithms.regression.disclosure import whole_points
from hanse.jobs.vertical.settings import Linear, Scorecard, Vertical
from hanse.jobs.vertical.statement import ModelDisclosure, Statement, encrypted
from hanse.models.boosting import Trees

_TRANSFERS = "PublicSeed", "Basis", "Choices", "Corrections", "TreeSums", "Padded"
_PRODUCTS = "ProductKey", "EncryptedBlocks", "MaskedBlocks"
_HINTS = "PublicMatrix", "HintKey", "Hint", "HiddenValues", "MaskedHint"
_FEEDING = "PadKey", "PadSeed", "SharedBits"
_SHARES = Fact(
    "Shares and ciphertexts, which look random.", (*_TRANSFERS, *_PRODUCTS, *_HINTS, *_FEEDING)
)
_OPENED = ("SharedWords",)


def of_trees(job: Vertical, model: Trees) -> ModelDisclosure:
    """State what each role learns from growing the trees and from scoring with them."""
    shapes = "Each column's number of bins, and whether it holds text or has missing values."
    if model.monotone:
        shapes += " Any direction that model.monotone gives it, which can show its name."
    weighing = []
    if model.class_weight:
        heaviest = "The heaviest row's weight to a power of two, and so about how rare a class is."
        weighing = [Fact(heaviest, ("Heaviest",))]
    splits = "Who owns each split, and its own splits."
    hidden = "A gradient, a histogram, a leaf, or which rows are in a node."
    training = Statement(
        f"grow up to {model.trees} boosted trees of depth {model.depth}",
        label_holder=[
            Fact(f"{shapes} Its name only if its party agrees.", ("ColumnShapes", "Captions")),
            Fact(f"{splits} Which nodes have no split.", _OPENED),
            Fact("The mean loss after each tree, and each column's total gain."),
            *_results(job),
        ],
        feature_holder=[
            Fact(f"{shapes} The numbers of classes and of trees.", ("ColumnShapes", "Verdict")),
            Fact(splits, _OPENED),
            *weighing,
            *_of_blends(job),
            *_in_prediction(),
        ],
        hidden_from_label_holder=[hidden, "Another party's values or splits."],
        hidden_from_feature_holder=[hidden, "A label or a score in the clear."],
        limits=[
            "A party's own splits show which of its values matter for the label. Scores show the "
            "label holder what the others' columns add, and so something of those columns. With "
            "one or two trees they show the leaves too."
        ],
    )
    exposed = "feature holders see the gradients, and the label holder sees into their columns"
    return _disclosure(job, training, "gradients, histograms or leaves", exposed)


def of_regression(job: Vertical, model: Linear) -> ModelDisclosure:
    """State what each role learns from fitting the regression and from scoring with it."""
    task = tasks.supervised(job.data.task)
    name = "scorecard" if isinstance(model, Scorecard) else task.linear_model_words
    steps = (
        "How many inputs each party has, and how many are independent. How many steps are tried. "
        "Its own coefficients."
    )
    own = [
        Fact(
            "The standard error and the variance inflation of each of its own coefficients, "
            "rounded, and no covariance."
        )
    ]
    if isinstance(model, Scorecard) and model.selects_terms:
        own.append(
            Fact(
                "How many terms leave the scorecard or come back after each fit, but not whose. "
                "Which of its own are dropped, and whether for their sign."
            )
        )
    losses = "The mean loss after each step."
    if job.incentives and job.feeders:
        losses += " For [incentives], that of some sets of parties too."
    hidden = "A gradient, a residual, or another party's coefficients."
    unit = "" if task.has_classes else " The label's deviation, roughly, and that of the errors."
    if job.feeders:
        part = "A score with a party and one without it can differ by that party's part."
    else:
        part = (
            f"Of two parties, a total shows {job.label_holder} the other's part of the score. No "
            "protocol can hide that, so the part is rounded."
        )
    if points := whole_points(model):
        part += f" It is the exact sum of {points}."
    limits = [
        f"{part} A part of few columns can show their values.",
        "A party's own coefficients show how its columns bear on the label. Their variance "
        "inflation shows how well all other columns together predict each of its own.",
    ]
    if job.screening:
        limits.append(
            "With what screening has shown it, the label holder may solve the scores for another "
            "party's coefficients, and from a few weights of evidence for each row's bins."
        )
    training = Statement(
        f"fit a {name} by Newton's method",
        label_holder=[Fact(steps, ("Width", *_OPENED)), *own, Fact(losses), *_results(job)],
        feature_holder=[
            Fact(steps + unit, ("Width", "LabelUnit", "ErrorSize", *_OPENED)),
            *own,
            *_of_blends(job),
            *_in_prediction(),
        ],
        hidden_from_label_holder=[hidden, "Another party's values (but see the limits)."],
        hidden_from_feature_holder=[hidden, "A label or a score in the clear."],
        limits=limits,
    )
    exposed = "the label holder sees the feature holders' inputs"
    disclosure = _disclosure(job, training, "gradients or residuals", exposed)
    return replace(disclosure, hides_label_counts=False)


def _disclosure(job: Vertical, training: Statement, hidden: str, exposed: str) -> ModelDisclosure:
    assumes = []
    if encrypted(job):
        training = replace(
            training,
            label_holder=[*training.label_holder, _SHARES],
            feature_holder=[*training.feature_holder, _SHARES],
        )
    else:
        training = replace(
            training,
            label_holder=[*training.label_holder, Fact("All that is computed, in the clear.")],
            hidden_from_label_holder=[],
            hidden_from_feature_holder=[],
        )
    if encrypted(job) and job.feeders:
        assumes.append(
            f"{job.label_holder} and {job.keeper}, who keep the secret shares, do not collude. "
            f"Together they could read the data of {listing(job.feeders)}."
        )
    return ModelDisclosure(
        training=training,
        encrypted_values=hidden,
        seen_without_protection=exposed,
        served="the rounded score",
        hides_label_counts=True,
        assumes=assumes,
    )


def _results(job: Vertical) -> list[Fact]:
    blends = (
        " A few numbers that calibrate scores for rows that a party lacks." if job.feeders else ""
    )
    otherwise = "validation" if job.validation_fraction else "training"
    return [
        Fact(
            "The rounded score of each row that it predicts, and of each test row. If there are no "
            f"test rows, that of each {otherwise} row.{blends}",
            ("CheckpointState", "ShareSaved", "RowFlags"),
        ),
    ]


def _of_blends(job: Vertical) -> list[Fact]:
    steps = "How many steps it takes to calibrate scores for rows that a party lacks."
    if job.is_monotone:
        steps += " That can show whether a weight had to be held at zero."
    return [Fact(steps)] if job.feeders else []


def _in_prediction() -> list[Fact]:
    return [
        Fact(
            "In prediction, how many rows and ids are asked about, and which of its own ids.",
            ("BatchPlan", "Resume", "OutputCount"),
        ),
    ]
