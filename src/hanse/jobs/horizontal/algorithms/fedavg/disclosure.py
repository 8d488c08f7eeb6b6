"""What federated averaging, and each part of its rounds, shows to whom."""

from collections.abc import Iterator

from hanse.disclosure import Fact
from hanse.evaluation import joint_scores
from hanse.jobs.horizontal.algorithm import AlgorithmDisclosure, Participants
from hanse.jobs.horizontal.final_score import pads_scores
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models.catalogue import OnBase
from hanse.training.parts.compression import Quantise

_FEW_ROWS = 100  # Gradient inversion attacks are known to rebuild batches of about this size.


def disclose(job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
    protection = job.protection
    coordinator_learns = []
    if not protection.hides_model:
        seen = "The final model." if protection.encrypts_model else "The model after every round."
        coordinator_learns.append(Fact(seen))
    messages = ["Train", "Finish", "Outcome"]
    if pads_scores(job) and not participants.has_shared_test:
        messages.append("PadKey")
    encrypted = ", encrypted" if protection.encrypts_model else ""
    models = (
        f"The model in each round that it joins{encrypted}, and the final one with its metrics."
    )
    return AlgorithmDisclosure(
        purpose=_purpose(job, len(participants.members)),
        sums=list(_sums(job, participants.has_shared_test)),
        member_learns=[Fact(models, tuple(messages))],
        coordinator_learns=coordinator_learns,
        coordinator_never_receives=["The model, beyond its start."] if job.hides_model else [],
        limits=list(_limits(job)),
        warnings=list(_warnings(job, len(participants.members))),
        greeting="Begin",
    )


def _purpose(job: Horizontal, parties: int) -> str:
    assert job.model
    rounds = f"{job.training.rounds} round{'s' if job.training.rounds > 1 else ''}"
    members = job.round_size(parties)
    sampled = f" of {members} parties each" if members < parties else ""
    return f"train one model ({job.model.kind}), in up to {rounds}{sampled}"


def _sums(job: Horizontal, has_shared_test: bool) -> Iterator[str]:
    """Yield what the members add up, for the coordinator to read."""
    is_unscored = has_shared_test or (job.has_script and not job.shows_rounds)
    score = None if is_unscored else job.task.score_words
    is_encrypted = job.protection.hides_model or job.protection.encrypts_model
    each_round = [] if is_encrypted else ["update"]
    if job.shows_rounds:
        each_round += filter(None, ("loss", score))
    if each_round:
        yield f"each round's {', '.join(each_round)}"
    if score:
        histogram = ""
        if joint_scores.has_histogram(job.data.task):
            histogram = " and AUC" if pads_scores(job) else ", and a histogram of its scores"
        yield f"the final model's {score}{histogram}"


def _limits(job: Horizontal) -> Iterator[str]:
    if job.task.reads_text and not job.privacy:
        yield "A language model can learn a phrase by heart, and repeat it to whoever has it."
    if job.group:
        yield (
            f"For the defence, the coordinator sees the sum of each group of {job.group}, and not "
            "only that of all. Such a sum has few rows, and groups change each round, so it can "
            "come to know much of each member's updates."
        )
    if job.defence:
        yield (
            "The defence holds only while Byzantine members are behind a minority of what it "
            "compares, and does not stop small lies, such as a backdoor. Row counts, scales and "
            "metrics are taken on trust."
        )
    if job.weak:
        yield "The weak members' changes have a sum of their own, and all know who they are."
    if job.protected and isinstance(job.compression, Quantise):
        yield "With each sum comes that of the fourth powers of the changes' lengths."
    if job.model and job.model.start:
        yield "All see the model that it starts from, and whatever that gives away of earlier rows."
    if job.personal:
        yield "A personal model stays with its member. It has no noise, and tells on its rows."


def _warnings(job: Horizontal, parties: int) -> Iterator[str]:
    training = job.training
    if training.local_steps and job.protected and job.shows_rounds and job.task.learns_from_rows:
        rows = min(job.sum_sizes(parties)) * training.batch_size * training.local_steps
        if rows <= _FEW_ROWS:
            yield (
                f"A round's sum is of {rows} rows at most, and anyone who has the model before and "
                "after it may rebuild them. Add [privacy], or raise training.local_steps."
            )
    if job.model and job.model.foreign:
        is_pretrained = isinstance(job.model, OnBase)
        what = (
            "loads its own copy of the model" if is_pretrained else "runs its own copy of the code"
        )
        yield f"Every party {what} {job.model.foreign!r}, and must allow it."
