"""The evidence of a cheating coordinator in run folders, as `hanse verify` shows it.

It says that the coordinator has cheated only where the coordinator's own signatures contradict each
other, which no member can bring about. Anything else is shown as the word of the member who signed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import msgspec

from hanse.core import storage
from hanse.core.errors import RunError, listing
from hanse.core.settings import COORDINATOR
from hanse.kind import FOLD_FOLDER
from hanse.ledger.checking import ExpectedTerms
from hanse.protocols.secure_aggregation.verification import evidence, journal
from hanse.protocols.secure_aggregation.verification.evidence import (
    Accusation,
    Finding,
    Result,
    Signed,
    Story,
)

_DEPTHS = "", "*/", f"{FOLD_FOLDER.format('*')}/", f"*/{FOLD_FOLDER.format('*')}/"
"""A member's files lie at one of these places, in its own folder or in that of a run."""
_FAULT_LETTERS = 300  # A longer text than any that Hanse writes is cut short.


def raise_any(places: Sequence[Path], agreed: ExpectedTerms | None) -> None:
    """Raise `RunError` with the evidence that members have kept in these places, if any has."""
    paths = list(_files(places, evidence.FILE))
    if not paths:
        return
    keys = agreed.keys if agreed else {}
    faults: dict[str, list[str]] = defaultdict(list)
    exhibits: list[Signed] = []
    lines = []
    for path in paths:
        accusation = _read(path)
        finding = accusation and _claim(accusation.finding, keys)
        if not (accusation and isinstance(finding, Finding)):
            lines.append(f"{path} proves nothing: it is damaged, or not signed by a party's key.")
            continue
        faults[finding.fault[:_FAULT_LETTERS]].append(accusation.finding.signer)
        exhibits += [one for one in accusation.exhibits if _by_coordinator(one, keys)]
    for fault, members in faults.items():
        shown = "".join(letter if letter.isprintable() else " " for letter in fault)
        lines.append(f"Signed by {listing(sorted(set(members)))}, of the coordinator: {shown}.")
    lines += dict.fromkeys(_described(one.claim) for one in exhibits)

    told = (one for path in _files(places, journal.FILE) for one in _stories(path))
    proof = _contradiction(exhibits, told, keys)
    if not keys:
        lines.append("Anyone could have made these keys. For a job with certificates, give --job.")
    lines.append(_verdict(proof, is_accused=bool(faults), is_key_known=bool(keys)))
    raise RunError("\n".join(["A member has stopped this run.", *lines]))


def _verdict(proof: tuple[Story, Story] | None, is_accused: bool, is_key_known: bool) -> str:
    if proof:
        first, second = proof
        condition = "" if is_key_known else ", if the key in this evidence is its own"
        return (
            f"Proven: the coordinator cheated{condition}. It signed two stories of who is in the "
            f"sum for {first.name!r:.80}, of {first.size} members and of {second.size}."
        )
    if not is_accused:
        return "Nothing is proven against the coordinator."
    return (
        "That the coordinator cheated is the members' word, and no proof: one member could have "
        "spoiled a tag, or be lying. To prove two stories, give the other members' folders too."
    )


def _contradiction(
    exhibits: Sequence[Signed], told: Iterable[Signed], keys: Mapping[str, bytes]
) -> tuple[Story, Story] | None:
    """Find two stories of a sum under dispute that one key has signed, and that contradict."""
    disputed = {one.claim.name for one in exhibits if isinstance(one.claim, Story)}
    stories = {
        (one.key, claim)
        for one in {*exhibits, *told}
        if isinstance(claim := one.claim, Story)
        and claim.name in disputed
        and _by_coordinator(one, keys)
    }
    largest_first = sorted(stories, key=lambda pair: (-pair[1].size, pair[1].parties))
    for (key, story), (other_key, other) in combinations(largest_first, 2):
        if key == other_key and story.contradicts(other):
            return story, other
    return None


def _described(claim: Story | Result | Finding) -> str:
    if isinstance(claim, Story):
        return f"The coordinator signed that {claim.size} are in the sum for {claim.name!r:.80}."
    assert isinstance(claim, Result)
    return f"The coordinator signed for {claim.subject!r:.80}, with the hash {claim.digest!r:.66}."


def _by_coordinator(signed: Signed, keys: Mapping[str, bytes]) -> bool:
    return signed.signer == COORDINATOR and isinstance(_claim(signed, keys), Story | Result)


def _claim(signed: Signed, keys: Mapping[str, bytes]) -> Story | Result | Finding | None:
    """Give a claim if its signature holds, under the key of the signer's certificate if known."""
    if (keys and keys.get(signed.signer) != signed.key) or not signed.is_valid():
        return None
    try:
        return signed.claim
    except msgspec.DecodeError:
        return None


def _read(path: Path) -> Accusation | None:
    try:
        return storage.read_record(path, Accusation)
    except storage.Damaged:
        return None


def _stories(path: Path) -> Iterable[Signed]:
    """Read a member's journal. A damaged one must not hide what the other members' files prove."""
    try:
        return journal.StoryJournal(path.parent).signed.values()
    except (storage.Damaged, msgspec.DecodeError):
        return ()


def _files(places: Sequence[Path], name: str) -> Iterator[Path]:
    for place in places:
        if place.is_file() and place.name == name:
            yield place
        for depth in _DEPTHS:
            found = sorted(place.glob(depth + name))
            yield from (path for path in found if not path.parent.name.startswith("."))
