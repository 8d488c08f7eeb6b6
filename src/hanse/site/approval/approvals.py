"""A site's decisions: by its rules or by a person, bound to a fingerprint, and kept on disk."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

import msgspec
from msgspec.json import decode, encode
from msgspec.structs import replace

from hanse.core.errors import InputError, listing
from hanse.machine import Local
from hanse.site.approval import budgets, changes, rules
from hanse.site.approval.budgets import Accounts, Budget
from hanse.site.approval.changes import Change
from hanse.site.approval.review import Cost, JobRefused, Ranges, Review, Verdict, Withdrawn
from hanse.site.approval.rules import Precedent
from hanse.site.approval.store import CHARGED, RESERVED, WITHDRAWN, Store

RULES = "the site's rules"
"""A verdict has this in place of a person's name."""
_ALWAYS_ASKS = 'policy.approve is "ask", so every job needs a person.'
_HAS_PROBLEMS = "The job could not use this site's data as it is, and would fail at its start."
_NEEDS_NEW_APPROVAL = "The job or its data is not what this site approved. Submit it again."


class RequestDetails(msgspec.Struct, frozen=True, kw_only=True):
    """All that a person is shown of one request."""

    review: Review
    verdict: Verdict
    ranges: Ranges
    cost: Cost | None
    compared_with: str | None
    """This is the id of the last job that the site approved before this one."""
    changes: list[Change]


class Approvals:
    """Decides on reviews under a local file's `[policy]`. Any thread or process may open one.

    `folder` is the site's, and the local file's paths start from `local_folder`.
    """

    def __init__(self, folder: Path, local: Local, local_folder: Path) -> None:
        rules.check_local(local)
        self._local = local
        self._local_folder = local_folder
        self._store = Store(folder)

    def consider(self, review: Review) -> Verdict:
        """Apply the rules to a review, and record the verdict. One that is final stays as it is."""
        with self._store.transaction() as database:
            known = _verdict(database, review.request.id)
            if known and known.status != "waiting":
                return known
            verdict = self._refusal(database, review) or self._by_rules(database, review)
            self._record(database, review, verdict)
        return verdict

    def approve(
        self,
        id: str,
        by: str,
        fingerprint: str | None = None,
        ranges: Mapping[str, Sequence[float]] | None = None,
    ) -> Verdict:
        """Record a person's approval of a waiting job, and reserve its cost.

        `fingerprint` is that of the review which the person saw. With `ranges`, the approval also
        covers the submitter's later jobs that differ only within those.
        """
        with self._store.transaction() as database:
            review = _waiting(database, id)
            if fingerprint not in (None, review.fingerprint):
                raise InputError(f"Job {id} has changed since you saw it. Look at it again.")
            if review.problems:
                raise InputError(
                    f"Job {id} could not use this site's data. {review.problems[0]}\n"
                    f"Mend that and give hanse jobs check {id}, or reject the job."
                )
            covered = rules.checked_ranges(ranges or {}, review)
            verdict = self._refusal(database, review) or Verdict(status="approved", by=by)
            self._record(database, review, verdict)
            if verdict.status == "approved":
                stored = encode(covered) if covered else None
                database.execute("UPDATE cases SET ranges = ? WHERE id = ?", (stored, id))
                digests = [(code.digest,) for code in review.code]
                database.executemany("INSERT OR IGNORE INTO approved_code VALUES (?)", digests)
        return verdict

    def reject(self, id: str, by: str, reason: str = "") -> Verdict:
        """Record that a person rejects a waiting job. Other sites are told the `reason`."""
        verdict = Verdict(status="rejected", by=by, reasons=[reason] if reason else [], told=reason)
        with self._store.transaction() as database:
            self._record(database, _waiting(database, id), verdict)
        return verdict

    def end_ranges(self, id: str) -> None:
        """Let an approval cover no further jobs."""
        with self._store.transaction() as database:
            database.execute("UPDATE cases SET ranges = NULL WHERE id = ?", (id,))

    def withdraw(self, id: str) -> None:
        """Free what was reserved for a job that will never start. What is spent stays spent."""
        with self._store.transaction() as database:
            freed = database.execute(
                "UPDATE cases SET started = ? WHERE id = ? AND started = ?",
                (WITHDRAWN, id, RESERVED),
            )
            if freed.rowcount:
                database.execute("DELETE FROM precedents WHERE id = ?", (id,))
                database.execute("DELETE FROM origins WHERE id = ?", (id,))

    def start(self, current: Review) -> None:
        """Charge an approved job, given a review that was made just now, or raise `JobRefused`.

        This must return before the job connects. A job that is resumed is not charged again.
        """
        id = current.request.id
        with self._store.transaction() as database:
            row = database.execute(
                "SELECT review, started FROM cases WHERE id = ? AND approval IS NOT NULL", (id,)
            ).fetchone()
            if not row:
                raise JobRefused("This site has not approved the job.")
            approved = decode(row[0], type=Review)
            stage = row[1]
            if stage == WITHDRAWN:
                raise Withdrawn("The job has ended.")
            if current.refusal or current.fingerprint != approved.fingerprint:
                raise JobRefused(current.refusal or _NEEDS_NEW_APPROVAL)
            if added := _columns(current) - _columns(approved):
                advice = f"It would now use {listing(sorted(added))}, which nobody has reviewed."
                raise JobRefused(_NEEDS_NEW_APPROVAL, advice)
            self._accounts(database, current).keep_origins()
            if stage == CHARGED:
                return
            if refusal := self._refusal(database, current):
                raise JobRefused(refusal.told, " ".join(refusal.reasons[1:]))
            if [one.usage for one in current.points] != [one.usage for one in approved.points]:
                self._check_changed_rows(database, current)
                _add_precedents(database, current)
            database.execute("UPDATE cases SET started = ? WHERE id = ?", (CHARGED, id))

    def verdict(self, id: str) -> Verdict | None:
        """Give where a request stands, if it has been considered."""
        with self._store.transaction() as database:
            return _verdict(database, id)

    def case(self, id: str) -> RequestDetails | None:
        """Give what a person needs to decide on a request, if it has been considered."""
        with self._store.transaction() as database:
            row = database.execute(
                "SELECT review, verdict, ranges, approval FROM cases WHERE id = ?", (id,)
            ).fetchone()
            if not row:
                return None
            last = database.execute(
                "SELECT review FROM cases WHERE approval < coalesce(?, approval + 1) "
                "ORDER BY approval DESC LIMIT 1",
                (row[3],),
            ).fetchone()
            review = decode(row[0], type=Review)
            verdict = decode(row[1], type=Verdict)
            if verdict.status == "waiting":  # A job that was approved since may be close to it.
                reasons = [*self._of_closeness(database, review), *verdict.reasons]
                verdict = replace(verdict, reasons=list(dict.fromkeys(reasons)))
        earlier = decode(last[0], type=Review) if last and review.points else None
        return RequestDetails(
            review=review,
            verdict=verdict,
            ranges=decode(row[2] or b"{}", type=Ranges),
            cost=budgets.cost_of(review) if review.dataset else None,
            compared_with=earlier.request.id if earlier else None,
            changes=changes.between(earlier, review) if earlier else [],
        )

    def budgets(self) -> list[Budget]:
        """Give the budget of each data set that is registered, or that a job has used."""
        with self._store.transaction() as database:
            return self._accounts(database).all()

    def _refusal(self, database: Connection, review: Review) -> Verdict | None:
        """Give the verdict on a job that no person may approve."""
        told, advice = next(self._refusals(database, review), (None, None))
        if not told:
            return None
        reasons = [told, advice] if advice else [told]
        return Verdict(status="rejected", by=RULES, reasons=reasons, told=told)

    def _refusals(self, database: Connection, review: Review) -> Iterator[tuple[str, str | None]]:
        """Yield each refusal as other sites may read it, with any advice for this site alone."""
        request = review.request
        if review.refusal:
            yield review.refusal, review.advice
        datasets = [review.dataset]
        if request.model:
            query = "SELECT review FROM cases WHERE id = ? AND started = ?"
            row = database.execute(query, (request.model, CHARGED)).fetchone()
            trained = decode(row[0], type=Review) if row else None
            if not (trained and rules.is_job_of(review, trained)):
                yield f"This site has no model of these settings from job {request.model}.", None
            datasets.append(trained.dataset if trained else None)
        accounts = self._accounts(database, review)
        for dataset in filter(None, datasets):
            yield from budgets.refusals(accounts.budget(dataset), review)

    def _by_rules(self, database: Connection, review: Review) -> Verdict:
        policy = self._local.policy
        reasons = [_HAS_PROBLEMS] if review.problems else []
        reasons += [*self._of_closeness(database, review), *_of_new_code(database, review)]
        covering = _covering(database, review)
        if not covering:
            reasons += [*rules.of_settings(review, policy), *rules.of_data(review, policy)]
            if policy.approve == "ask":
                reasons.append(_ALWAYS_ASKS)
        if reasons:
            return Verdict(status="waiting", reasons=list(dict.fromkeys(reasons)))
        return Verdict(status="approved", by=covering or RULES)

    def _of_closeness(self, database: Connection, review: Review) -> list[str]:
        """Say which earlier jobs differ from this one by only a few rows or members.

        A data set with a budget needs no such check, since noise bounds what all its jobs show.
        """
        if review.dataset and self._accounts(database, review).budget(review.dataset).limit:
            return []
        rows = database.execute(
            "SELECT precedent, max(rowid) AS last FROM precedents WHERE id != ? "
            "GROUP BY digest ORDER BY last",
            (review.request.id,),
        )
        earlier = [decode(row[0], type=Precedent) for row in rows]
        return list(rules.of_closeness(review, earlier, self._local.policy))

    def _check_changed_rows(self, database: Connection, current: Review) -> None:
        """Let rows change while a job waits, unless a person would have had to see that."""
        concerns = [
            *rules.of_data(current, self._local.policy),
            *self._of_closeness(database, current),
        ]
        if concerns:
            raise JobRefused(_NEEDS_NEW_APPROVAL, concerns[0])

    def _accounts(self, database: Connection, review: Review | None = None) -> Accounts:
        return Accounts(database, self._local, self._local_folder, review)

    def _record(self, database: Connection, review: Review, verdict: Verdict) -> None:
        id = review.request.id
        database.execute(
            "INSERT INTO cases (id, review, verdict) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET review = excluded.review, verdict = excluded.verdict",
            (id, encode(review), encode(verdict)),
        )
        if verdict.status == "approved":
            cost = budgets.cost_of(review)
            database.execute(
                "UPDATE cases SET approval = (SELECT coalesce(max(approval), 0) + 1 FROM cases), "
                "dataset = ?, epsilon = ?, delta = ? WHERE id = ?",
                (review.dataset, cost and cost.epsilon, cost and cost.delta, id),
            )
            _add_precedents(database, review)
            self._accounts(database, review).keep_origins()


def _columns(review: Review) -> set[str]:
    return {name for point in review.points if point.usage for name in point.usage.columns}


def _verdict(database: Connection, id: str) -> Verdict | None:
    row = database.execute("SELECT verdict FROM cases WHERE id = ?", (id,)).fetchone()
    return decode(row[0], type=Verdict) if row else None


def _waiting(database: Connection, id: str) -> Review:
    """Give the review of a job that waits for a person, or say why none does."""
    row = database.execute(
        "SELECT review, verdict, started FROM cases WHERE id = ?", (id,)
    ).fetchone()
    if not row:
        raise InputError(f"This site has not reviewed job {id} yet.")
    verdict = decode(row[1], type=Verdict)
    if verdict.status != "waiting":
        raise InputError(f"Job {id} has been {verdict.status} already, by {verdict.by}.")
    if row[2] == WITHDRAWN:
        raise InputError(f"Job {id} has ended.")
    return decode(row[0], type=Review)


def _add_precedents(database: Connection, review: Review) -> None:
    for precedent in rules.precedents(review):
        digest = hashlib.sha256(encode(replace(precedent, id=""), order="sorted")).digest()
        database.execute(
            "INSERT OR IGNORE INTO precedents VALUES (?, ?, ?)",
            (precedent.id, digest, encode(precedent)),
        )


def _of_new_code(database: Connection, review: Review) -> list[str]:
    approved = {digest for (digest,) in database.execute("SELECT digest FROM approved_code")}
    return [
        f"It runs {code.name!r}, which nobody has pinned or approved with the hash {code.digest}."
        for code in review.code
        if not (code.is_pinned or code.digest in approved)
    ]


def _covering(database: Connection, review: Review) -> str | None:
    """Name the approval whose ranges cover a job, if there is one."""
    rows = database.execute("SELECT review, verdict, ranges FROM cases WHERE ranges IS NOT NULL")
    for stored, verdict, ranges in rows:
        approved = decode(stored, type=Review)
        if rules.is_covered(review, approved, decode(ranges, type=Ranges)):
            return f"{decode(verdict, type=Verdict).by}, with job {approved.request.id}"
    return None
