"""What the parts of federated averaging refuse, which is known without loading those parts."""

from collections.abc import Iterator

from hanse.aggregation.protections import Masked
from hanse.aggregation.protections.ckks import MOST_ROUNDS
from hanse.core.errors import InputError
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models.catalogue import Linear
from hanse.simulation.settings import Cheat
from hanse.training.parts.personal import Layers
from hanse.training.parts.strategies import FedBuff

CONTRACTS_NEED_TEST_ROWS = (
    "Scores have no noise, so under contracts they cannot be of the training rows. "
    "Give test rows, or set data.test_fraction."
)


def cheat_refusals(job: Horizontal, cheat: Cheat | None) -> Iterator[str]:
    """Yield what keeps a cheat from being played in the job."""
    if not cheat:
        return
    protection = job.protection
    steals = cheat in ("split_story", "repeat_round")
    needs = {
        'protection.kind = "masked"': cheat == "split_story" and not isinstance(protection, Masked),
        "a protection, without which it has each update anyway": steals and not job.protected,
        "a protection under which it reads the sums": protection.encrypts_model
        or (protection.hides_model and cheat != "repeat_round"),
        "rounds that begin and end together, unlike FedBuff's": isinstance(job.strategy, FedBuff),
    }
    for need, is_unmet in needs.items():
        if is_unmet:
            yield f'simulate.coordinator = "{cheat}" needs {need}. Remove it, or change the job.'


def ckks_refusals(job: Horizontal) -> Iterator[str]:
    """Yield what keeps a job's model from being trained while it is encrypted."""
    if not isinstance(job.model, Linear) or job.task.has_output_per_class:
        yield (
            "Under ckks a round must be an affine map, which takes a linear model and a binary or "
            'numeric label. For any other, set protection.kind = "paillier".'
        )
    if job.training.rounds > MOST_ROUNDS:
        yield (
            f"Under ckks each round uses up some of the modulus, and the limit is {MOST_ROUNDS}. "
            "Lower training.rounds, and raise training.local_epochs."
        )


def check_personal_layers(job: Horizontal, layers: int) -> None:
    if isinstance(job.personal, Layers) and job.personal.last >= layers:
        raise InputError(
            f"personal.last must leave a layer to share, and the model has {layers}. Choose a "
            'deeper model, or personal.kind = "finetune" or "ditto".'
        )
