"""Who learns what in a horizontal job."""

from collections.abc import Iterator, Sequence

from hanse.aggregation.protections import Ckks, Paillier, Threshold
from hanse.disclosure import SERVED, UNAUDITED, Disclosure, Fact, View
from hanse.evaluation import joint_scores
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal import incentives_disclosure, privacy_disclosure
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models.catalogue import Lora
from hanse.protocols.secure_aggregation import heavy_hitters
from hanse.protocols.secure_aggregation.mask_graph import SumPlan
from hanse.tasks import LABELLED
from hanse.training.parts.compression import Quantise

_FEW_ROWS = 100
_SCORES = {
    "binary": "accuracy",
    "multiclass": "accuracy",
    "regression": "error",
    "next_word": "accuracy",
    "reinforcement": "return",
}
_KEPT = {
    "next_word": "Any text as it is",
    "reinforcement": "Any observation, action or reward, or any environment's physics",
}
_ALIKE = {"next_word": "their own text", "reinforcement": "their own environments"}
_MASKED = ("Masked", "Shares", "Keys", "Parcels"), ("Neighbours", "Parcels", "Delivered")
_DEALT = "Offer", "PublicKeys", "SealedKeys"
_SEALED = "Offers", "PublicKeys", "SealedKeys"
_TAKEN = "Deal", *_SEALED
_MESSAGES = {
    "masked": _MASKED,
    "paillier": (("Ciphertexts", "OpenedSum", *_DEALT), ("Open", "Summed", *_TAKEN)),
    "threshold": (
        ("Offer", "KeyShares", "Encrypted", "Term"),
        ("Offers", "Dealt", "Decrypt", "Decrypted"),
    ),
    "ckks": ((*_MASKED[0], *_DEALT, "Change", "Revealed"), (*_MASKED[1], *_TAKEN, "Reveal")),
}
"""Of each protection: those that the coordinator gets, and those that members get."""


def disclose(job: Horizontal, names: Sequence[str], testers: int, shared_test: bool) -> Disclosure:
    """`testers` members hold test rows, or with `shared_test` the coordinator does."""
    parties = len(names)
    job.check_hidden(parties)
    cohort = job.cohort(parties)
    plan = job.plan(min(job.sum_sizes(parties))) if job.protected else None
    if job.model:
        purpose = f"train one model ({job.model.kind}), in up to {job.training.rounds} round"
        purpose += "s" * (job.training.rounds > 1)
        purpose += f" of {cohort} parties each" if cohort < parties else ""
    else:
        purpose = "compute joint statistics"
    alike = _ALIKE.get(job.data.task or "", "the same columns")
    said = Disclosure(
        job=f"{parties} parties with {alike} {purpose}."
        if parties > 1
        else f"One party is to {purpose}.",
        protection=job.protection.kind,
        headline=_headline(job, plan),
        views=[_coordinator(job, plan, shared_test), _member(job, plan, shared_test)],
        limits=[*_of_parts(job), *_limits(job, plan, parties)],
        warnings=_warnings(job, plan, plan.cohort if plan else cohort, testers),
    )
    said = privacy_disclosure.add(said, job, parties, shared_test) if job.privacy else said
    return incentives_disclosure.add(said, job, names) if job.incentives else said


def _headline(job: Horizontal, plan: SumPlan | None) -> str:
    if not plan:
        return "NO PROTECTION: the coordinator sees what each party sends, in the clear."
    sums = f"figures reach the coordinator only as sums over at least {plan.min_parties} parties"
    match job.protection:
        case Paillier(key_bits=bits):
            model = ", and it never sees the model" * bool(job.model)
            return f"Encrypted under {bits}-bit Paillier: {sums}{model}."
        case Threshold():
            return f"Encrypted: {sums}, and it takes {plan.threshold} members to decrypt one."
        case Ckks():
            return "Encrypted under CKKS: the model stays encrypted until after the last round."
    return f"Masked: {sums}."


def _coordinator(job: Horizontal, plan: SumPlan | None, shared_test: bool) -> View:
    figures = _figures(job, shared_test)
    if job.data.task in LABELLED:
        rows = f"{'well over ' if job.privacy else ''}{2 * job.protection.min_rows}"
        told = (
            f"Each member's column names. The text values that {rows} rows and two members have, "
            f"and the classes that {rows} rows have. Of the others, only nameless counts."
        )
        tagging = (*_DEALT, *(_MASKED[0] if job.hides_model else ()))
        learns = [Fact(told, ("Columns", "Description", "Ready", *tagging))]
    else:
        learns = [Fact("That each member is ready.", ("Columns", "Ready"))]
    never = [f"{_KEPT.get(job.data.task, 'An id, a rare text value, or a row as it is')}."]
    if job.text and job.agrees_words:
        whose = "" if plan else " It sees which members use them."
        found = (
            f"Each word that {job.text.min_parties} or more members use. Of all words, how many "
            f"members use each and how often.{whose}"
        )
        learns.append(Fact(found, (*_DEALT, *(_MASKED[0] if job.hides_model else ()))))
        never.append("The spelling of a word that fewer members use.")
    assumes = ["Members send true figures."]
    if plan:
        learns += [
            Fact(f"Summed over members: {figures}.", _MESSAGES[job.protection.kind][0]),
            Fact("Who took part in each sum.", ("BreakOff",)),
        ]
        never.append("One member's figures on their own.")
        stay = plan.cohort - plan.dropouts
        assumes.append(f"{stay} of the {plan.cohort} members in a sum stay to its end.")
    else:
        learns.append(Fact(f"From each member, one by one: {figures}.", ("Clear", "BreakOff")))
    if job.model and job.hides_model:
        never.append("The model, beyond its start.")
    elif isinstance(job.protection, Ckks):
        learns.append(Fact("The final model."))
    elif job.model:
        learns.append(Fact("The model after every round."))
    return View("The coordinator", [*learns, bookkeeping.KEPT], never, assumes)


def _figures(job: Horizontal, shared_test: bool) -> str:
    """What the members add up."""
    parts = ["row counts, means and deviations" if job.data.task in LABELLED else "row counts"]
    if not job.model:
        return f"{parts[0]}; a histogram of every column"
    score = None if shared_test else _SCORES[job.data.task]
    each_round = [] if job.has_keys else ["update"]
    if job.shows_rounds:
        each_round += filter(None, ("loss", score))
    if each_round:
        parts.append(f"each round's {', '.join(each_round)}")
    if score:
        histogram = ""
        if job.data.task == "binary":
            histogram = " and AUC" if joint_scores.pads(job) else ", and a histogram of its scores"
        parts.append(f"the final model's {score}{histogram}")
    return "; ".join(parts)


def _member(job: Horizontal, plan: SumPlan | None, shared_test: bool) -> View:
    agreed = "The agreed columns and categories"
    tagging: tuple[str, ...] = *_SEALED, *heavy_hitters.MESSAGES
    if job.hides_model:
        tagging += _MASKED[1]
    setup: tuple[str, ...] = "Survey", "Draft", "Measure"
    if job.data.task in LABELLED:
        setup += "Describe", "Agreed", *tagging
    pads = joint_scores.pads(job) and not shared_test
    blind = isinstance(job.protection, Ckks)
    if job.model:
        begun = f"{agreed}, with joint means, deviations and row counts."
        if job.data.task not in LABELLED:
            begun = f"The joint row counts{', and the vocabulary' * bool(job.text)}."
        learns = [
            Fact(begun, (*setup, "Begin")),
            Fact(
                f"The model in each round that it joins{', encrypted' * blind}, and the final one "
                "with its metrics.",
                ("Train", "Finish", "Outcome", *(["PadKey"] if pads else [])),
            ),
        ]
    else:
        cells = f"histograms whose cells have {job.protection.min_rows} rows or more"
        histograms = "histograms" if job.privacy else cells
        learns = [
            Fact(
                f"{agreed}, with joint statistics and {histograms}.", (*setup, "Count", "Published")
            )
        ]
    if job.agrees_words:
        found = "About how many words there are in all, and any guessed word that enough use."
        learns.append(Fact(found, tagging))
    assumes = ["The coordinator may see its figures. Rows can be rebuilt from a model update."]
    if plan:
        learns.append(
            Fact(
                "Any sum that it is asked to decrypt, and whose inputs are in it."
                if job.hides_model
                else "Who shares a sum with it.",
                ("Invitation", *_MESSAGES[job.protection.kind][1]),
            )
        )
        allies = f"At most {plan.colluders} of the {plan.cohort} members in a sum collude"
        assumes = [
            "The coordinator follows the protocol.",
            f"{allies if plan.colluders else 'No member colludes'} with the coordinator.",
        ]
        if plan.colluders and job.data.task in LABELLED:
            assumes.append(
                "None gives it the keys that hide rare values and the final scores' histogram."
            )
        if isinstance(job.protection, Threshold):
            assumes.append(f"No {plan.threshold} members pool their keys with the coordinator.")
        if isinstance(job.protection, Ckks):
            holder = job.protection.key_holder or min(job.parties, default="the first by name")
            assumes.append(
                f"The key holder, {holder}, decrypts only the final model, though it could read "
                "every round's. It does not collude with the coordinator."
            )
    in_pairs = plan and plan.min_parties == 2
    never = [f"Another member's rows{'' if in_pairs else ', or its figures on their own'}."]
    return View("Each member", [*learns, bookkeeping.COPIED], never, assumes)


def _of_parts(job: Horizontal) -> Iterator[str]:
    if job.agrees_words:
        yield (
            "A rare word stays hidden only while the coordinator asks for none, and no member "
            "gives it the key to the words. A member can test a guess at a word by claiming to "
            "use it. A public text.vocabulary has none of these risks."
        )
    if job.text and not job.privacy:
        yield "A language model can learn a phrase by heart, and repeat it to whoever has it."
    if job.group:
        yield (
            f"For the defence, the coordinator sees the sum of each group of {job.group}, and not "
            "only that of all. Such a sum has few rows, and groups change each round, so it can "
            "come to know much of each member's updates."
        )
    if job.defence:
        yield (
            "The defence holds while most of what it compares is honest, and does not stop small "
            "lies, such as a backdoor. Row counts, scales and metrics are taken on trust."
        )
    if job.weak:
        yield "The weak members' changes have a sum of their own, and all know who they are."
    if job.protected and isinstance(job.compression, Quantise):
        yield "With each sum comes that of the fourth powers of the changes' lengths."
    if job.model and job.model.start:
        yield "All see the model that it starts from, and whatever that gives away of earlier rows."
    if job.personal:
        yield "A personal model stays with its member. It has no noise, and tells on its rows."


def _limits(job: Horizontal, plan: SumPlan | None, parties: int) -> list[str]:
    noised = job.contracts or (job.privacy and job.noise != "coordinator")
    exact = "The coordinator's sums are exact" if job.privacy else "Sums and models are exact"
    limits = [
        f"{exact}, with no noise, and can give away facts about rows. hanse audit shows which."
    ] * (not noised)
    if job.hides_model:
        limits.append(
            "All members have one key. One that shares it with the coordinator lays every input "
            "open, and so would a large quantum computer."
        )
    if plan:
        if not noised or job.contracts:
            limits.append(_of_differences(job, plan, parties))
        if not (widest := job.plan(parties)).complete:
            limits.append(
                f"In a sum over all {parties}, each member masks with {widest.degree} others, "
                "drawn at random. The chance that such a sum shows more is under 2^-40."
            )
    return [*limits, *[SERVED] * bool(job.model), UNAUDITED]


def _of_differences(job: Horizontal, plan: SumPlan, parties: int) -> str:
    causes = ["another run"]
    if job.model and plan.dropouts:
        causes.insert(0, "a dropout")
    if job.model and plan.cohort < parties:
        causes.insert(0, "sampling")
    shown = "its row count, and can show its update" if job.model else "its figures"
    return (
        "A sum hides a member only among those who add to it. Two sums that differ by a member, "
        f"through {' or '.join(causes)}, show {shown}."
    )


def _warnings(job: Horizontal, plan: SumPlan | None, cohort: int, testers: int) -> list[str]:
    warnings = []
    if job.group:
        warnings.append(
            f"The coordinator sees sums over as few as {job.plan(job.group).min_parties} members."
        )
    elif plan and plan.cohort == 2:
        warnings.append("With two parties in a sum, each can work out the other's figures from it.")
    elif plan and plan.min_parties == 2:
        warnings.append(
            "If all but two parties drop out of a sum, each of those can work out the other's "
            "figures. Remove protection.min_parties to void such a sum."
        )
    if plan and 0 < testers < plan.min_parties:
        warnings.append(
            f"Only {testers} of the parties hold test rows, so the sum of their scores hides "
            "little. Set data.test_fraction, so that all do."
        )
    rows = cohort * job.training.batch_size * (job.training.local_steps or _FEW_ROWS + 1)
    if plan and rows <= _FEW_ROWS and job.shows_rounds and job.data.task != "reinforcement":
        warnings.append(
            f"A round's sum is of {rows} rows at most, and anyone who has the model before and "
            "after it may rebuild them. Add [privacy], or raise training.local_steps."
        )
    if job.model and (name := job.model.foreign):
        what = (
            "loads its own copy of the model"
            if isinstance(job.model, Lora)
            else "runs its own copy of the code"
        )
        warnings.append(f"Every party {what} {name!r}, and must allow it.")
    return warnings
