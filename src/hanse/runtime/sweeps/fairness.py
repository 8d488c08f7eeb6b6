"""Whether the metrics of some runs answer the same question about the same rows."""

from collections.abc import Callable, Sequence
from itertools import combinations

from hanse.core.errors import as_toml
from hanse.core.settings import COORDINATOR
from hanse.results import figures
from hanse.runtime.sweeps.entries import ALL_MEMBERS, ComparedRun

_QUESTION = "data.task", "data.label", "data.time", "data.exposure", "model.environment"
_HOLD_OUT = "data.test_fraction", "data.test_from.column", "data.test_from.date", "data.split_by"
_COLUMNS = "data.features", "data.ignore", "data.categorical", "data.dates", "data.missing"
_READING = *_COLUMNS, "data.image_size", "text.length"
_MOST_NAMED = 3


def obstacles(entries: Sequence[ComparedRun]) -> list[str]:
    """Say why these runs' metrics must not be ranked. Each has finished, and has metrics."""
    found = [_unless_same(entries, key, _setting(key)) for key in _QUESTION]
    found.append(_unless_same(entries, "the positive class", _positive))
    if any(found):
        return [f"They answer different questions. {text}" for text in found if text]
    found = [
        _unless_same(entries, "what was scored", _scored),
        _unless_same(entries, "data.weight", _setting("data.weight")),
    ]
    if not all(map(_scored_by_coordinator, entries)):
        found += [_unless_same(entries, key, _setting(key)) for key in ("parties", *_HOLD_OUT)]
        found.append(_unless_same(entries, "the seed that drew the test rows", _drawing_seed))
    found.append(_unless_same(entries, "validation.folds", _folds))
    if not any(found):
        found = [_other_data(entries)]
    return [f"They were not scored on the same rows. {text}" for text in found if text]


def doubts(entries: Sequence[ComparedRun]) -> list[str]:
    """Say what the folders cannot show of whether the rows were the same."""
    sweeps = {entry.sweep for entry in entries}
    if len(entries) < 2 or (len(sweeps) == 1 and all(sweeps)):
        return []
    if not all(_read_alike(*pair) for pair in combinations(entries, 2)):
        return ["They read their data differently, so only their counts of rows were compared."]
    scored_by_members = [entry for entry in entries if not _scored_by_coordinator(entry)]
    inline = [entry for entry in scored_by_members if ALL_MEMBERS in entry.digests]
    if inline and len(inline) < len(scored_by_members):
        return ["Only some were played inline, so only their counts of rows were compared."]
    for entry in scored_by_members:
        has_all = set(entry.summary["settings"]["parties"]) <= entry.digests.keys()
        if not (has_all or inline):
            return ["These folders cannot show whether another party's data changed between runs."]
    return []


def _unless_same(
    entries: Sequence[ComparedRun], what: str, value: Callable[[ComparedRun], str | None]
) -> str:
    """Say how the runs differ in something, if they do. A run that gives `None` does not count."""
    by_value: dict[str, list[str]] = {}
    for entry in entries:
        if (found := value(entry)) is not None:
            by_value.setdefault(found, []).append(entry.name)
    if len(by_value) < 2:
        return ""
    each = [f"{found} in {names[0]}" for found, names in by_value.items()]
    more = f", and {len(each) - _MOST_NAMED} more" if len(each) > _MOST_NAMED else ""
    return f"They differ in {what}: {'; '.join(each[:_MOST_NAMED])}{more}."


def _setting(key: str) -> Callable[[ComparedRun], str]:
    def shown(entry: ComparedRun) -> str:
        value = entry.summary["settings"].get(key)
        if key == "data.label":
            value = value or "label"
        if key == "data.split_by":
            value = value or "id"
        return as_toml(value) if value else "none"

    return shown


def _positive(entry: ComparedRun) -> str | None:
    positive = entry.summary.get("positive")
    return as_toml(positive["value"]) if positive else None


def _scored(entry: ComparedRun) -> str:
    scored = entry.summary["scored_on"]
    if _has_noisy_count(entry):
        return f"{scored['set']} rows drawn under [privacy]"
    return f"{scored['rows']:,} {scored['set']} {figures.plural('row', scored['rows'])}"


def _has_noisy_count(entry: ComparedRun) -> bool:
    """Under `[privacy]` members hold rows out by a hash, and the number of them has noise."""
    is_private = entry.summary["kind"] in ("horizontal", "swarm") and "epsilon" in entry.summary
    return is_private and not _scored_by_coordinator(entry)


def _drawing_seed(entry: ComparedRun) -> str | None:
    settings = entry.summary["settings"]
    is_drawn = settings.get("data.test_fraction") or settings.get("validation.folds")
    return str(settings["seed"]) if is_drawn else None


def _folds(entry: ComparedRun) -> str | None:
    folds = entry.summary["settings"].get("validation.folds")
    return str(folds) if folds else None


def _scored_by_coordinator(entry: ComparedRun) -> bool:
    return COORDINATOR in entry.digests


def _read_alike(one: ComparedRun, other: ComparedRun) -> bool:
    """Say whether the same files would give two runs the same hashes."""
    ours, theirs = one.summary["settings"], other.summary["settings"]
    return all(ours.get(key) == theirs.get(key) for key in _READING)


def _other_data(entries: Sequence[ComparedRun]) -> str:
    """Name a party whose rows were scored in two runs, and differed."""
    for one, other in combinations(entries, 2):
        if not _read_alike(one, other):
            continue
        both = one.digests.keys() & other.digests.keys()
        for party in [COORDINATOR] if COORDINATOR in both else sorted(both):
            if one.digests[party] != other.digests[party]:
                return f"The data of {party} differs between {one.name} and {other.name}."
    return ""
