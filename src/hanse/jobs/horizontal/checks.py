"""The checks of a horizontal job's settings, beyond those that a swarm has too."""

from collections.abc import Iterator

from hanse.aggregation.protections import OnShares
from hanse.core.compatibility import Part, Property
from hanse.core.errors import InputError, suggestion
from hanse.core.words import name_key
from hanse.jobs.horizontal import enclave
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.validation.settings import JointValidation
from hanse.jobs.same_columns.settings import Text
from hanse.jobs.validation import forecasts
from hanse.models.catalogue import JointTrees, Lora, Pretrained
from hanse.training.parts.defences import FEWEST_COMPARED
from hanse.training.settings import Training


def refusals(job: Horizontal) -> Iterator[str]:
    """Yield what is wrong with the keys that only a horizontal job has."""
    if not job.model:
        if job.training != Training():
            yield '[training] needs a model. Add [model] with kind = "linear".'
        if job.privacy and job.privacy.clip:
            yield "privacy.clip needs a [model]."
        if job.privacy and job.privacy.scales == "exact":
            yield "With no model, exact means would be the very result. Remove privacy.scales."
    if job.simulate.coordinator and not job.can_have_rounds:
        yield "simulate.coordinator cheats in rounds of SGD, and this job has none. Remove it."
    if isinstance(job.protection, OnShares) and not isinstance(job.model, JointTrees):
        yield 'In a horizontal job, only trees run on shares. Set protection.kind = "masked".'
    if job.statistics:
        by, data = job.statistics.by, job.data
        others = *job.left_out, *data.id_columns, *(data.dates or ()), data.time, data.weight
        if job.model:
            yield "[statistics] is for a job with no model. Remove it, or remove [model]."
        if name_key(by) in (name_key(name) for name in (*others, job.label) if name):
            yield f"statistics.by names {by!r}, which the job ignores or has another use for."
    if job.text and isinstance(job.model, Pretrained):
        if job.text != Text(column=job.text.column):
            yield "Of [text], a pretrained model takes only text.column. See model.tokens."
        if job.data.image:
            yield "A model takes an image or a text. Remove data.image, or [text]."
    elif job.text and not job.task.reads_text:
        yield '[text] is for data.task = "next_word", or for model.kind = "pretrained".'
    if job.text and job.text.vocabulary and isinstance(job.model, Lora):
        yield "A pretrained model brings its own vocabulary. Remove text.vocabulary."
    yield from enclave.refusals(job)
    yield from _refusals_of_validation(job)


def _refusals_of_validation(job: Horizontal) -> Iterator[str]:
    validation = job.validation_settings
    if job.has_stages and not job.model:
        yield "Folds and parties that only test need a model. Add [model]."
    for name in sorted(set(job.test_only) - job.parties.keys()):
        yield f"validation.test_only names {name!r}. {suggestion(name, job.parties)}"
    if job.parties and not job.trainers:
        yield "Every party only tests, so none has rows to train on. Shorten validation.test_only."
    if validation.fold_rows and not validation.folds:
        yield "validation.fold_rows needs validation.folds."
    if validation.threshold != JointValidation().threshold and not forecasts.is_binary(job.task):
        yield "validation.threshold is for binary tasks. Remove it, or change data.task."
    if validation.folds and job.privacy:
        yield (
            "Each fold would train on the same rows again, and spend the budget of [privacy] "
            "anew. Remove validation.folds, and set data.test_fraction."
        )
    if validation.folds and isinstance(job.model, JointTrees) and job.model.early_stopping:
        yield (
            "Each fold would stop early by the very rows that score it. Remove validation.folds, "
            "or model.early_stopping."
        )
    has_keeper = isinstance(job.protection, OnShares) and job.protection.keeper
    if job.leaves_parties_out and (job.weak or has_keeper):
        part = "[weak]" if job.weak else "protection.keeper"
        yield f"{part} needs the same members in every run. Remove it, or give folds a number."
    if validation.folds and job.incentives:
        yield "Members would train in each fold unpaid. Remove validation.folds, or [incentives]."


def parts(job: Horizontal) -> Iterator[Part]:
    """Yield the parts that only a horizontal job has."""
    for table in (job.protection, job.personal, job.compression, job.weak, job.incentives):
        if table:
            yield from table.parts()
    if job.group:
        yield Part(
            "a defence that compares groups",
            needs=[Property.NO_SPARES],
            rules_out=[Property.ONE_SUM],
            undo='set protection.kind = "none", without defence.group',
        )
    if job.coordinator.test:
        undo = "give the members test rows in place of coordinator.test"
        yield Part("coordinator.test", [Property.READABLE_MODEL], rules_out=(), undo=undo)
    if job.validation_settings.folds:
        yield Part("validation.folds", [Property.LABELS], rules_out=())
    if job.leaves_parties_out:
        needs = [Property.READABLE_MODEL]
        yield Part('validation.folds = "parties"', needs, (), "give validation.folds a number")
    if job.test_only:
        needs = [Property.LABELS, Property.READABLE_MODEL]
        yield Part("a party that only tests", needs, (), "give that party data")
    if model := job.model:
        yield Part("[model]", [Property.LOCAL_TRAINING], rules_out=())
        if job.has_script:
            name = f'model.kind = "{model.kind}"'
            yield Part(
                name, rules_out=[Property.EACH_STEP], undo="choose a model that Hanse trains"
            )
        if model.start:
            yield Part("model.start", [Property.READABLE_UPDATES], rules_out=())
        for key in ("freeze", "pull"):
            if getattr(model, key):
                yield Part(f"model.{key}", [Property.SAME_WEIGHTS], rules_out=())


def check_round_fits(job: Horizontal, parties: int) -> None:
    """Refuse a job with too few parties for its rounds, or too many for its protection."""
    members = job.round_size(parties)
    if members > parties:
        raise InputError(
            f"training.parties_per_round is {members}, but the job has {parties} parties."
        )
    most = job.protection.most_parties
    if most and parties > most:
        raise InputError(
            f"The job has {parties:,} parties, and under {job.protection.kind} the limit is {most}."
        )
    if job.protected and members < 2:
        key = "training.parties_per_round" if parties > 1 else "the number of parties"
        raise InputError(
            f'A sum over one party cannot be hidden. Raise {key}, or set protection.kind = "none".'
        )


def check_parts_fit(job: Horizontal, parties: int) -> None:
    """Refuse a job whose words, widths, buffer, spares or quorum do not fit so many parties."""
    if refusal := next(_too_few(job, parties), None):
        raise InputError(refusal)
    enclave.check_size(job, parties)
    _check_sums(job, parties)


def check_hidden(job: Horizontal, parties: int) -> None:
    """Refuse sums of two members, unless the job asks for them.

    This is no part of reading the job, because a resumed run may get that key from its folder.
    """
    if job.has_unasked_pairs(parties):
        raise InputError(
            "A sum would be of two members, and each could work out the other's figures from "
            "it. Give every sum three or more, or accept that with protection.min_parties = 2."
        )


def check_without_one(job: Horizontal, parties: int) -> None:
    """Refuse to leave each party out in turn, if the others cannot play the job."""
    try:
        if parties < 2:
            raise InputError("No party would be left.")
        job.check_size(parties - 1)
        check_hidden(job, parties - 1)
    except InputError as error:
        raise InputError(
            f'validation.folds = "parties" trains with one party fewer than {parties}. {error}'
        ) from None


def _too_few(job: Horizontal, parties: int) -> Iterator[str]:
    if job.text and job.agrees_words and job.text.min_parties > parties:
        yield (
            f"A word needs {job.text.min_parties} parties that use it (text.min_parties), and "
            f"the job has {parties}. Give text.vocabulary."
        )
    sizes = job.sum_sizes(parties)
    fewest = 2 if job.protected else 1
    if job.weak and min(sizes) < fewest:
        others, weak = sizes
        yield (
            f"Each width has a sum of its own, which takes {fewest} members. A round would "
            f"have {weak} weak ones and {others} others."
        )
    buffer = job.buffer_size(parties)
    least = FEWEST_COMPARED if job.defence else 1
    if buffer and not least <= buffer <= parties:
        yield f"strategy.buffer must be from {least} to {parties}, the number of parties."


def _check_sums(job: Horizontal, parties: int) -> None:
    try:
        if job.protected:
            for size in job.sum_sizes(parties):
                job.sums.plan(size)
    except ValueError as error:
        raise InputError(f"protection.{error}") from None
    members = job.round_size(parties)
    if members + job.training.spare_parties > parties:
        raise InputError(
            f"training.spare_parties come on top of the {members} in a round, but the job has "
            f"{parties} parties. Lower it, or training.parties_per_round."
        )
    quorum = job.training.quorum
    if quorum and not job.sums.fewest(members) <= quorum <= members:
        raise InputError(
            f"training.quorum must lie between {job.sums.fewest(members)} (the fewest that "
            f"[protection] allows) and {members} (the parties in a round)."
        )
