"""Holds the tables of a vertical job against each other."""

from hanse.core.errors import InputError, suggestion
from hanse.core.settings import (
    check_party_names,
)
from hanse.core.words import name_key
from hanse.jobs.vertical.settings.keys import VerticalKeys
from hanse.jobs.vertical.settings.tables import (
    Linear,
    Scorecard,
    Screening,
)
from hanse.models.boosting import Trees

MAX_PARTIES = 100


def check(job: VerticalKeys) -> None:
    """Raise `InputError` for the first setting that cannot be, with its way out."""
    _check_parties_and_data(job)
    _check_validation(job)
    _check_weights(job)
    _check_parts(job)


def _check_parties_and_data(job: VerticalKeys) -> None:
    check_party_names(job.parties)
    data = job.data
    if not 2 <= len(job.parties) <= MAX_PARTIES:
        raise InputError(f"A vertical job needs 2 to {MAX_PARTIES} [parties].")
    if not data.id:
        raise InputError("data.id must be set: it names the column that rows are matched by.")
    if data.image:
        raise InputError("A vertical job learns from columns, not images. Remove data.image.")
    if data.columns:
        raise InputError(
            "data.columns cannot serve parties whose columns differ. Give each file a header."
        )
    if (job.model or job.label) and not (data.label and data.label_holder):
        raise InputError(
            "data.label and data.label_holder must be set: the column to learn, and who has it."
        )
    if data.label_holder and data.label_holder not in job.parties:
        advice = suggestion(data.label_holder, job.parties)
        raise InputError(f"data.label_holder {data.label_holder!r} is not a party. {advice}")
    if job.keeper not in job.feature_holders:
        advice = suggestion(job.keeper, job.feature_holders)
        raise InputError(f"protection.keeper {job.keeper!r} is no feature holder. {advice}")
    if data.holds_out and not job.model:
        raise InputError(f"{data.holds_out} needs a [model].")
    if data.target_encode and not job.label:
        raise InputError("data.target_encode needs a data.label, and [features] or a [model].")
    if data.target_encode and job.privacy:
        raise InputError(
            "data.target_encode does not go with [privacy], since one row's label would move "
            "the inputs of many. Remove one."
        )


def _check_weights(job: VerticalKeys) -> None:
    data = job.data
    if data.weight and job.privacy:
        raise InputError(
            "data.weight does not go with [privacy], whose noise hides a row only if it weighs "
            "as much as any other. Remove one."
        )
    if data.weight and isinstance(job.model, Linear) and not job.on_shares:
        raise InputError(
            f"Under {job.protocol}, a regression would have to show every party the rows' "
            'weights. Remove data.weight, or set protection.kind = "shares".'
        )


def _check_parts(job: VerticalKeys) -> None:
    if job.left_joins and job.uses_columns and not job.on_shares:
        raise InputError(
            f'alignment.join = "left" does not go with {job.protocol}, whose sums could then '
            "be over one of a party's rows alone. Remove it, or set "
            'protection.kind = "shares".'
        )
    if job.incentives and not job.model:
        raise InputError("[incentives] shares out a model's gain, and so needs a [model].")
    if job.coordinator and not isinstance(job.model, Linear):
        raise InputError("Only regression and scorecards use a [coordinator]. Remove it.")
    _check_evidence(job)
    if isinstance(job.model, Trees):
        _check_trees(job, job.model)
    if getattr(job.model, "stepwise", None) and not job.on_shares:
        raise InputError(
            f"Under {job.protocol}, a fit has no p-values to choose terms by. Remove "
            'model.stepwise, or set protection.kind = "shares".'
        )
    if job.privacy and (job.screening or not job.model):
        raise InputError(
            "[privacy] is for trees and linear models. Screening and scorecards show exact "
            "counts and correlations, which would void it."
        )


def _check_validation(job: VerticalKeys) -> None:
    if (job.data.validation_fraction or job.validation) and not job.model:
        raise InputError("[validation] and data.validation_fraction need a [model].")
    settings = job.validation_settings
    if settings.folds and job.privacy:
        raise InputError(
            "Each of validation.folds would spend the budget of [privacy] again. Remove one."
        )
    stops_by_test_rows = getattr(job.model, "early_stopping", 0) and not job.validation_fraction
    if settings.folds and stops_by_test_rows:
        raise InputError(
            "With validation.folds, model.early_stopping needs validation rows. Remove "
            "data.validation_fraction = 0."
        )
    if not settings.curves and (settings.by or settings.open_scores):
        raise InputError("validation.by and validation.open_scores need validation.curves.")
    taken = *job.data.id_columns, job.data.label or "", job.data.weight or ""
    if settings.by and name_key(settings.by) in map(name_key, taken):
        raise InputError("validation.by cannot be the id, the label or the weight.")


def _check_trees(job: VerticalKeys, model: Trees) -> None:
    for refusal in model.refusals(job.data.task):
        raise InputError(refusal)
    if model.monotone and job.features and job.features.encode:
        raise InputError(
            "model.monotone is about a column's values, and with features.encode the trees "
            "see only weights of evidence. Remove one."
        )
    if model.class_weight and job.privacy:
        raise InputError(
            "model.class_weight does not go with [privacy], whose noise hides a row only if it "
            "weighs as much as any other. Remove one."
        )


def _check_evidence(job: VerticalKeys) -> None:
    """Refuse keys that need weights of evidence, where there are none or no use for them."""
    features = job.features or Screening()
    needs = {
        'model.kind = "scorecard"': isinstance(job.model, Scorecard),
        "features.encode": features.encode,
        "features.min_information_value": features.min_information_value,
    }
    asked_for = [key for key, is_set in needs.items() if is_set]
    if asked_for and not job.has_binary_label:
        raise InputError(f'{asked_for[0]} needs a data.label, and data.task = "binary".')
    if features.encode and not job.model:
        raise InputError("features.encode needs a [model].")
