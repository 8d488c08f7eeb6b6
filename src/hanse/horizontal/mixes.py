"""Mixes of privacy and protection that cannot work, or would not give what they seem to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hanse.horizontal.protections import CKKS_ROUNDS, Ckks
from hanse.models.catalogue import Linear

if TYPE_CHECKING:
    from hanse.horizontal.settings import Horizontal, Privacy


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
