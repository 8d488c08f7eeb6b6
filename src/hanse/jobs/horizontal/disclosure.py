"""Who learns what in a horizontal job. The algorithm and the protection each bring their part."""

from collections.abc import Iterator
from dataclasses import dataclass

from hanse.aggregation import keys
from hanse.aggregation.protections import Enclave
from hanse.aggregation.protections.base import ProtectionDisclosure, SecureAggregation
from hanse.disclosure import SERVED, UNAUDITED, Disclosure, Fact, View
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal import enclave, privacy_disclosure
from hanse.jobs.horizontal.algorithm import Algorithm, AlgorithmDisclosure, Participants
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.stages import disclosure as stages_disclosure
from hanse.jobs.horizontal.validation import disclosure as validation_disclosure
from hanse.jobs.horizontal.verification import disclosure as verification_disclosure
from hanse.models.catalogue import Pretrained
from hanse.protocols.secure_aggregation import thin_graph
from hanse.protocols.secure_aggregation.counting import heavy_hitters
from hanse.protocols.secure_aggregation.mask_graph import SumPlan

_UNPROTECTED = ProtectionDisclosure(
    "NO PROTECTION: the coordinator sees what each party sends, in the clear.", ("Clear",), ()
)


def disclose(job: Horizontal, algorithm: Algorithm, participants: Participants) -> Disclosure:
    parties = len(participants.members)
    plan = None
    protection = _UNPROTECTED
    if isinstance(job.protection, SecureAggregation):
        plan = job.sums.plan(min(job.sum_sizes(parties)))
        protection = job.protection.disclose(plan, bool(job.model), job.trainers)
    elif isinstance(job.protection, Enclave):
        protection = job.protection.disclose()
    own = algorithm.disclose(job, participants)
    whole = _Statement(job, participants, plan, protection, own).whole()
    if job.model and not job.has_script:
        whole = validation_disclosure.add(whole, job, participants)
    if job.privacy:
        whole = privacy_disclosure.add(whole, job, participants)
    whole = algorithm.amend(whole, job, participants)
    if plan:
        whole = verification_disclosure.add(whole, job, algorithm.kind, participants)
    whole = stages_disclosure.add(whole, job)
    return enclave.add(whole, job, participants) if job.protection.needs_enclave else whole


@dataclass(frozen=True)
class _Statement:
    job: Horizontal
    participants: Participants
    plan: SumPlan | None
    """This is the plan of a round's smallest sum, if sums are protected."""
    protection: ProtectionDisclosure
    algorithm: AlgorithmDisclosure

    def whole(self) -> Disclosure:
        parties = len(self.participants.members)
        subject = f"{parties} parties with {self.job.task.data_words}"
        return Disclosure(
            job=f"{subject if parties > 1 else 'One party is to'} {self.algorithm.purpose}.",
            protection=self.job.protection.kind,
            headline=self.protection.headline,
            views=[self._coordinator(), self._member()],
            limits=list(self._limits()),
            warnings=[*self._warnings(), *self.algorithm.warnings],
        )

    def _coordinator(self) -> View:
        job, plan = self.job, self.plan
        tagging = (*keys.TO_COORDINATOR, *self.protection.unread_to_coordinator)
        if job.task.has_label:
            rows = f"{'well over ' if job.privacy else ''}{2 * job.min_rows}"
            told = (
                f"Each member's column names. Each text value that is in {rows} rows and at two "
                f"members, and each class that is in {rows} rows. Of rarer ones, only counts."
            )
            learns = [Fact(told, ("Columns", "Description", "Ready", *tagging))]
        else:
            learns = [Fact("That each member is ready.", ("Columns", "Ready"))]
        if job.cross_checks and not job.privacy:
            stopped = (
                "If a member stops because its columns differ from the others', whether it is "
                "surely the odd one. Not the column, or how it differs."
            )
            learns.append(Fact(stopped))
        never = [f"{job.task.row_words}."]
        if job.text and job.agrees_words:
            whose = "" if plan else " It sees which members use them."
            found = (
                f"Each word that {job.text.min_parties} or more members use. Of all words, how "
                f"many members use each and how often.{whose}"
            )
            learns.append(Fact(found, tagging))
            never.append("The spelling of a word that fewer members use.")

        measured = "row counts, means and deviations" if job.task.has_label else "row counts"
        if job.data.weight:
            measured += ", with the rows' weights"
        figures = "; ".join([measured, *self.algorithm.sums])
        summing = self.protection.to_coordinator
        assumes = ["Members send true figures."]
        if plan:
            learns.append(Fact(f"Summed over members: {figures}.", summing))
            learns.append(Fact("Who took part in each sum.", ("BreakOff", *keys.TO_COORDINATOR)))
            never.append("One member's figures on their own.")
            stay = plan.cohort - (0 if self.algorithm.needs_all_members else plan.dropouts)
            assumes.append(f"{stay} of the {plan.cohort} members in a sum stay to its end.")
            if (signers := plan.signers(plan.cohort)) > stay and not job.protection.encrypts_model:
                assumes[-1] += f" If all are there at its start, it takes {signers}."
        else:
            learns.append(Fact(f"From each member, one by one: {figures}.", (*summing, "BreakOff")))
        learns += [*self.algorithm.coordinator_learns, bookkeeping.KEPT]
        never += self.algorithm.coordinator_never_receives
        return View("The coordinator", learns, never, assumes)

    def _member(self) -> View:
        job, plan = self.job, self.plan
        tagging = (*keys.TO_MEMBERS, *heavy_hitters.MESSAGES, *self.protection.unread_to_members)
        opening: tuple[str, ...] = "Survey", "Draft", "Measure", self.algorithm.greeting
        if job.task.has_label:
            agreed = (
                "The agreed columns and categories, with joint means, deviations and row counts, "
                "and each numeric column's count of values."
            )
            opening += "Describe", "Agreed", *tagging
            if job.cross_checks:
                agreed += " Whether two or more classes are each at one member alone, and which."
                opening += "CrossCheck", "Confirm"
        else:
            agreed = f"The joint row counts{', and the vocabulary' if job.text else ''}."
        learns = [Fact(agreed, opening), *self.algorithm.member_learns]
        if job.agrees_words:
            found = "About how many words there are in all, and any guessed word that enough use."
            learns.append(Fact(found, tagging))
        if plan:
            summing = ("Invitation", *self.protection.to_members, *keys.TO_MEMBERS)
            learns.append(Fact(self.protection.member_learns, summing))
        in_pairs = (plan.min_parties if plan else job.protection.fewest_summands) == 2
        never = [f"Another member's rows{'' if in_pairs else ', or its figures on their own'}."]
        return View("Each member", [*learns, bookkeeping.COPIED], never, list(self._trust()))

    def _trust(self) -> Iterator[str]:
        """Yield what a member must assume."""
        plan = self.plan
        if self.job.protection.needs_enclave:
            yield from self.protection.assumptions
            return
        if not plan:
            yield "The coordinator may see its figures. Rows can be rebuilt from a model update."
            return
        yield "The coordinator follows the protocol where members cannot verify that."
        allies = f"At most {plan.colluders} of the {plan.cohort} members in a sum collude"
        yield f"{allies if plan.colluders else 'No member colludes'} with the coordinator."
        if plan.colluders and self.job.task.has_label:
            yield "None gives it the keys that hide rare values and the final scores' histogram."
        yield from self.protection.assumptions

    def _limits(self) -> Iterator[str]:
        job, parties = self.job, len(self.participants.members)
        if job.agrees_words:
            yield (
                "A rare word stays hidden only while the coordinator asks for none, and no member "
                "gives it the key to the words. A member can test a guess at a word by claiming to "
                "use it. A public text.vocabulary has none of these risks."
            )
        yield from self.algorithm.limits
        if job.data.weight:
            yield "A row with far more weight than the rest is hidden that much less in each sum."
        members_add_noise = job.privacy and job.noise != "coordinator"
        if not (members_add_noise or job.contracts):
            exact = "The coordinator's sums are" if job.privacy else "Sums and models are"
            has_audit = job.model and not (job.has_script or isinstance(job.model, Pretrained))
            audit = " hanse audit shows which." if has_audit else ""
            yield f"{exact} exact, with no noise, and can give away facts about rows.{audit}"
        yield from self.protection.limits
        if self.plan:
            if not members_add_noise:
                yield self._differences(self.plan, parties)
            widest = job.sums.plan(parties)
            if not widest.complete:
                yield _sparse_masks(widest)
        if job.model:
            yield SERVED
        yield UNAUDITED

    def _differences(self, plan: SumPlan, parties: int) -> str:
        trains = self.job.model and not self.algorithm.needs_all_members
        causes = ["another run"]
        if trains and plan.dropouts:
            causes.insert(0, "a dropout")
        if trains and plan.cohort < parties:
            causes.insert(0, "sampling")
        shown = "its row count, and can show its update" if trains else "its figures"
        return (
            "A sum hides a member only among those who add to it. Two sums that differ by a "
            f"member, through {' or '.join(causes)}, show {shown}."
        )

    def _warnings(self) -> Iterator[str]:
        plan, testers = self.plan, self.participants.testers
        if not plan:
            return
        if self.job.group:
            yield f"The coordinator sees sums over as few as {plan.min_parties} members."
        elif plan.cohort == 2:
            yield "With two parties in a sum, each can work out the other's figures from it."
        elif plan.min_parties == 2:
            yield (
                "If all but two parties drop out of a sum, each of those can work out the other's "
                "figures. Remove protection.min_parties to void such a sum."
            )
        if 0 < testers < plan.min_parties:
            yield (
                f"Only {testers} of the parties hold test rows, so the sum of their scores hides "
                "little. Set data.test_fraction, so that all do."
            )


def _sparse_masks(plan: SumPlan) -> str:
    thin = thin_graph.plan(plan, is_fixed=True)
    others = f"{thin.degree} to {plan.degree}" if thin else plan.degree
    return (
        f"In a sum over all {plan.cohort}, each member masks with {others} others, whom a hash "
        "draws. The chance that such a sum shows more than its total is under 2^-40."
    )
