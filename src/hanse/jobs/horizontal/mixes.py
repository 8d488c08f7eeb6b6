"""Mixes of settings that cannot work, or would not give what they seem to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from hanse.aggregation.protections import CKKS_ROUNDS, Ckks
from hanse.core.errors import listing
from hanse.models.catalogue import Cnn, Linear, Lora, Mlp, Model
from hanse.simulation.attacks import Backdoor
from hanse.tasks import LABELLED

if TYPE_CHECKING:
    from hanse.jobs.horizontal.settings import Horizontal, Privacy

_SINGLE = 'needs its single update, which a protection hides. Set protection.kind = "none"'

CLASHES = [
    (
        "ckks",
        [
            "[strategy]",
            "[personal]",
            "[compression]",
            "[defence]",
            "simulate.attack",
            "model.start",
        ],
        "nobody can read a change, or the model before the end",
    ),
    ("paillier", ["[defence]", "[weak]"], "the coordinator cannot read a sum, or cut the model"),
    (
        "a task with no label",
        ["augmentation", "label_flip", "backdoor", "shards", "dirichlet", "features"],
        "that works on labels, or on columns",
    ),
    (
        "fedbuff",
        ["a protection"],
        'a protected sum needs members who start together. Set protection.kind = "none"',
    ),
    ("fedbuff", ["[privacy]"], "the budget is planned for turns in a fixed order"),
    (
        "fedbuff",
        ["[weak]", "training.quorum", "training.spare_parties"],
        "a buffer is of whoever answers first",
    ),
    (
        "[privacy]",
        ["layers", "ditto", "maml", "augmentation"],
        "the noise is planned for plain steps on whole models and single rows",
    ),
    ("[privacy]", ["[weak]"], "the budget is planned for turns in a fixed order"),
    (
        'privacy.unit = "party"',
        ["[compression]", "[defence]", "scaffold"],
        "its noise needs one sum of whole, clipped changes",
    ),
    (
        "[weak]",
        ["[defence]", "[personal]", "scaffold", "model.freeze", "model.pull"],
        "it needs every member to hold the same weights",
    ),
    ("[weak]", ["training.quorum"], "each width has a sum of its own"),
    (
        "defence.group",
        ["training.quorum", "training.spare_parties"],
        "each group has a sum of its own",
    ),
    (
        "scaffold",
        ["layers", "maml", "quantise", "[defence]"],
        "its controls follow from the exact mean of plain steps",
    ),
    (
        "[incentives]",
        ["ckks", "fedbuff", "[weak]", "defence.group"],
        "pay is reckoned from one readable sum a round",
    ),
    ("contracts", ["[privacy]"], "each member's contract sets its noise"),
    (
        "contracts",
        ["scaffold", "layers", "ditto", "maml", "augmentation", "[compression]"],
        "a contract is for one plain, noisy gradient",
    ),
    (
        "contracts",
        [
            "training.spare_parties",
            "training.tolerance",
            "training.local_epochs",
            "training.local_steps above 1",
        ],
        "a member releases one gradient a round, is paid for it, and sends no loss",
    ),
    ("incentives.free_riders", ["a protection"], f"finding one {_SINGLE}"),
    ("contribution", ["a protection"], f"measuring a member {_SINGLE}"),
    ("incentives.free_riders", ["[privacy]"], "it needs to know each member's noise"),
    (
        "contribution",
        ["[defence]", "fedavgm", "fedadam", "fedyogi", 'privacy.unit = "party"'],
        "the model must move by the plain mean of the changes",
    ),
]
"""The first does not go with any of the second, for that reason."""


def unsound(job: "Horizontal") -> Iterator[str]:
    """Each with its reason and the way out."""
    if job.hides_model and job.coordinator.test:
        yield (
            "Under paillier the coordinator never sees the model, so it cannot score it. "
            "Remove coordinator.test, and give the members test rows."
        )
    if isinstance(job.protection, Ckks):
        yield from _of_ckks(job)
    if job.privacy:
        yield from _of_privacy(job, job.privacy)
    yield from _of_task(job)
    yield from _of_parts(job)
    yield from _of_optimizer(job)
    used = _used(job)
    for first, seconds, reason in CLASHES:
        for second in filter(used.__contains__, seconds if first in used else ()):
            yield f"{first} does not go with {second}: {reason}."


def too_few(job: "Horizontal", parties: int) -> Iterator[str]:
    cohort, fewest = job.cohort(parties), 1 + job.protected
    if job.text and job.agrees_words and job.text.min_parties > parties:
        yield (
            f"A word needs {job.text.min_parties} parties that use it (text.min_parties), and the "
            f"job has {parties}. Give text.vocabulary."
        )
    if job.defence and cohort < 3 * (job.group or 1):
        what = f"groups of {job.group}" if job.group else "members"
        yield (
            f"A defence needs three {what} to compare, and a round has {cohort} members."
            + ' Lower defence.group, or set protection.kind = "none".' * job.protected
        )
    if job.weak and min(sizes := job.sum_sizes(parties)) < fewest:
        yield (
            f"Each width has a sum of its own, which takes {fewest} members. A round would have "
            f"{sizes[1]} weak ones and {sizes[0]} others."
        )
    if (buffer := job.buffer(parties)) and not (
        least := 3 if job.defence else 1
    ) <= buffer <= parties:
        yield f"strategy.buffer must be from {least} to {parties}, the number of parties."
    if (attack := job.simulate.attack) and not round(attack.fraction * parties):
        yield f"simulate.attack.fraction leaves none of the {parties} parties to attack. Raise it."


def _used(job: "Horizontal") -> set[str]:
    """By the names that `CLASHES` has for them."""
    tables = "privacy", "strategy", "personal", "compression", "defence", "weak", "incentives"
    choices = job.protection, job.strategy, job.personal, job.compression, job.incentives
    simulated = job.simulate.attack, job.simulate.split
    keys = {
        'privacy.unit = "party"': job.privacy and job.privacy.unit == "party",
        "augmentation": (one := job.strategy)
        and (one.mixup or one.shift or one.flip or one.balance),
        "a task with no label": job.data.task not in LABELLED,
        "a protection": job.protected,
        "defence.group": job.group,
        "simulate.attack": job.simulate.attack,
        "training.quorum": job.training.quorum,
        "training.spare_parties": job.training.spare_parties,
        **{f"model.{key}": getattr(job.model, key, None) for key in ("start", "freeze", "pull")},
        "training.tolerance": job.training.tolerance,
        "training.local_epochs": job.training.local_epochs,
        "training.local_steps above 1": (job.training.local_steps or 1) > 1,
        "incentives.free_riders": job.incentives and job.incentives.free_riders,
    }
    used = {f"[{name}]" for name in tables if getattr(job, name)} | {k for k in keys if keys[k]}
    return used | {choice.kind for choice in (*choices, *simulated) if choice}


def _of_task(job: "Horizontal") -> Iterator[str]:
    task, model = job.data.task, job.model
    if model and task not in model.tasks and len(model.tasks) == 1:
        yield f'model.kind {model.kind!r} needs data.task = "{model.tasks[0]}".'
    if task not in (model.tasks if model else LABELLED):
        kinds = [kind.__struct_config__.tag for kind in get_args(Model) if task in kind.tasks]
        yield f"data.task {task!r} needs a [model] of one of the kinds {listing(kinds)}."
    if job.text and task != "next_word":
        yield '[text] is for data.task = "next_word".'
    if task not in LABELLED and job.data.label:
        yield f"data.task {task!r} has no label. Remove data.label."
    if job.text and job.text.vocabulary and isinstance(model, Lora):
        yield "A pretrained model brings its own vocabulary. Remove text.vocabulary."


def _of_parts(job: "Horizontal") -> Iterator[str]:
    if not job.model:
        wanting = (
            "[strategy]",
            "[personal]",
            "[compression]",
            "[defence]",
            "[weak]",
            "[incentives]",
            "simulate.attack",
        )
        yield from (f"{name} needs a [model]." for name in wanting if name in _used(job))
    if job.model and not job.model.start and (job.model.freeze or job.model.pull):
        yield "model.freeze and model.pull need a model to begin with. Give model.start."
    if job.weak and not (
        isinstance(job.model, Mlp | Cnn) and (isinstance(job.model, Cnn) or job.model.hidden)
    ):
        yield "[weak] cuts hidden layers, so it needs model.kind 'mlp' or 'cnn'."
    if job.defence and job.defence.group and not job.protected:
        yield "defence.group is for a protection. With none, a defence sees every member's change."
    if job.data.task == "regression":
        if job.strategy and job.strategy.balance:
            yield "strategy.balance weighs classes, and a numeric label has none."
        if isinstance(job.simulate.attack, Backdoor):
            yield "A backdoor leads to a class, and a numeric label has none."


def _of_optimizer(job: "Horizontal") -> Iterator[str]:
    """Refuse any optimizer but plain SGD beside a part that takes or reads the steps itself."""
    if job.training.optimizer == "sgd":
        return
    used = _used(job)
    if job.privacy and job.privacy.unit == "row":
        used.add('privacy.unit = "row"')
    reasons = {
        'privacy.unit = "row"': "DP-SGD takes its own plain steps, with noise in each",
        "contracts": "a contract is for one plain, noisy gradient",
        "scaffold": "its controls follow from the exact mean of plain steps",
        "ckks": "a round must be an affine map of the encrypted model",
        "maml": "its update is made of two plain steps",
    }
    for part, reason in reasons.items():
        if part in used:
            yield (
                f"{part} does not go with training.optimizer {job.training.optimizer!r}: "
                f'{reason}. Set training.optimizer = "sgd".'
            )


def _of_ckks(job: "Horizontal") -> Iterator[str]:
    if not job.model:
        yield "ckks encrypts a model, and the job has no [model]. Remove [protection]."
    if not isinstance(job.model, Linear) or job.data.task == "multiclass":
        yield (
            "Under ckks a round must be an affine map, which takes a linear model and a binary or "
            'numeric label. For any other, set protection.kind = "paillier".'
        )
    if job.training.rounds > CKKS_ROUNDS:
        yield (
            f"Under ckks each round uses up some of the modulus, and the limit is {CKKS_ROUNDS}. "
            "Lower training.rounds, and raise training.local_epochs."
        )
    if job.training.tolerance:
        yield "Under ckks nobody sees the loss, so it cannot stop a run. Remove training.tolerance."
    if job.privacy:
        yield (
            "Under ckks members cannot read their updates, so they cannot clip them for [privacy]. "
            "Choose any other protection.kind."
        )


def _of_privacy(job: "Horizontal", privacy: "Privacy") -> Iterator[str]:
    if privacy.unit == "row" and job.model and job.noise != "local":
        yield (
            "A row is protected by noise at every local step, which only its own party can add. "
            'Remove privacy.noise, or set privacy.unit = "party".'
        )
    if job.noise == "shared" and not job.protected:
        yield (
            "With no protection, the coordinator would see each input with only a share of the "
            'noise. Remove [protection], or set privacy.noise = "local" or "coordinator".'
        )
    if job.noise == "coordinator" and job.hides_model:
        yield (
            "Under paillier a member reads the sum before the coordinator could add noise to it. "
            'Set privacy.noise = "shared".'
        )
    if job.training.spare_parties:
        yield (
            "Under [privacy] a spare would spend its budget on updates that are not used. "
            "Remove training.spare_parties."
        )
    if privacy.clip == "adaptive" and privacy.unit == "row":
        yield 'An adaptive clip is for privacy.unit = "party". Give privacy.clip a number.'
    if job.training.tolerance:
        yield "The loss has no noise, so under [privacy] it is not sent. Remove training.tolerance."
    if not job.model and privacy.clip:
        yield "privacy.clip needs a [model]."
    if not job.model and privacy.scales == "exact":
        yield "With no model, exact means would be the very result. Remove privacy.scales."
