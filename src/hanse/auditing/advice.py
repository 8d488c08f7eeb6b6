"""Advises on the setting that would help against each leak, given what the job has already."""

from hanse.jobs.engines import Lattice
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.transfer.settings import Transfer
from hanse.jobs.vertical.settings import Vertical
from hanse.models.boosting import Trees
from hanse.preparation.settings import Unprotected

LIKE_ROWS = "Audit with data.test_fraction, in place of test files."
MASK = 'Set protection.kind = "masked".'
LARGER_CELLS = "Raise protection.min_rows."
AGAINST_ROW_GUESS = "Give the feature holder more columns, so that a score says less of each."
_ENCRYPT = 'Set protection.kind = "paillier" or "lattice".'
_ROWS = 'Add [privacy] with unit = "row" and epsilon = 3'


def against_rebuilding(job: Horizontal, own_message: bool) -> str:
    if own_message and not job.protected:
        return MASK
    if job.privacy and job.noise == "coordinator":
        return 'Set privacy.noise = "shared".'
    more = "put more rows in a round, by training.batch_size, local_steps or parties_per_round."
    return f"{_noise(job)}. It also helps to {more}"


def against_memory(job: Horizontal) -> str:
    return f"{_noise(job)}. Fewer training.rounds, or training.weight_decay, help too."


def against_label_guess_in_regression(job: Vertical) -> str:
    if isinstance(job.protection, Unprotected):
        return _ENCRYPT
    return f"{_noise(job)}. That hides each label, but not what a party's own columns predict."


def against_label_guess_in_trees(job: Vertical, model: Trees) -> str:
    if isinstance(job.protection, Unprotected):
        return _ENCRYPT
    if model.gradient_sampling and not isinstance(job.protection, Lattice):
        return "Use model.row_fraction in place of model.gradient_sampling."
    return "Raise model.local_trees. Nothing hides what a party's own columns predict."


def against_slope_guess(job: Transfer) -> str:
    if isinstance(job.protection, Unprotected):
        return _ENCRYPT
    noise = "Lower privacy.epsilon" if job.privacy else "Add [privacy] with epsilon = 2"
    return f"{noise}. A higher method.rows_per_input or method.noise helps too."


def against_bin_guess(job: Vertical) -> str:
    return f"{_noise(job)}, against the sums. Only fewer or shallower trees show fewer sides."


def _noise(job: Horizontal | Vertical) -> str:
    return "Lower privacy.epsilon" if job.privacy else _ROWS
