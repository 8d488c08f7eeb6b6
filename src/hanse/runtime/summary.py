"""`summary.json`, folded from a run's events. A step that a resume repeated counts once."""

from collections.abc import Mapping
from itertools import pairwise
from statistics import fmean
from typing import Any

import msgspec

from hanse import events
from hanse.core import storage
from hanse.core.errors import InputError
from hanse.runtime.folder import SUMMARY, RunFolder

Summary = dict[str, Any]

_SUSPECT = 0.5  # a reputation
_OF_THE_SPEAKER = (
    events.Stepped
    | events.Trained
    | events.Attended
    | events.Scored
    | events.Screened
    | events.Tabulated
    | events.Offered
    | events.Earned
    | events.Booked
)


def write(folder: RunFolder) -> Summary:
    summary = fold(folder)
    storage.write(folder.path / SUMMARY, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    return summary


def fold(folder: RunFolder) -> Summary:
    if not (started := folder.started()):
        raise InputError(f"{folder.path} is not the folder of a run.")
    summary: Summary = {
        "format": storage.FORMAT,
        "status": "running",
        "name": started.name,
        "kind": started.kind,
        "protection": started.disclosure.protection,
        "metrics": {},
        "history": {},
        "parties": {name: {"rows": 0, "bytes_sent": 0} for name in started.parties},
        "seconds": 0.0,
        "warnings": [],
    }
    journals = {}
    for party in (None, *started.parties):
        journal = folder.journal(party)
        journals[party] = journal.read()
        summary["warnings"] += [
            f"Line {line} of {journal.path} is damaged, so this summary may lack what it said."
            for line in journal.damaged
        ]
    for party, records in journals.items():
        for record in records:
            if party == started.parties[0] or not isinstance(record.event, _OF_THE_SPEAKER):
                _add(summary, party, record.event)
            if party:
                summary["parties"][party]["bytes_sent"] += record.bytes_sent
    summary["history"] = [entry for _, entry in sorted(summary["history"].items())]
    summary["seconds"] = _seconds([record for records in journals.values() for record in records])
    if personal := [one["personal"] for one in summary["parties"].values() if "personal" in one]:
        summary["personal"] = _over_parties(personal)
    if "trust" in summary:
        _over_peers(summary, journals)
    summary["settings"] = started.settings
    summary["disclosure"] = msgspec.json.decode(msgspec.json.encode(started.disclosure))
    return summary


def _add(summary: Summary, party: str | None, event: events.Event) -> None:
    match event:
        case events.Started():
            summary["status"] = "running"
            for outdated in ("reason", "comparison", "missing"):
                summary.pop(outdated, None)
        case events.Ended(status, reason):
            summary.update({"status": status} | ({"reason": reason} if reason else {}))
        case events.Loaded():
            summary["parties"][party] |= msgspec.structs.asdict(event)
        case events.Positive():
            summary["positive"] = msgspec.structs.asdict(event)
        case events.Stepped(step) | events.Trained(step):
            entry = summary["history"].setdefault(step, {"step": step})
            entry |= {k: v for k, v in msgspec.structs.asdict(event).items() if v is not None}
        case events.Scored(step, metrics, rows, on, noise):
            if step:
                summary["history"].setdefault(step, {"step": step}).update(metrics)
            scored_on = {"rows": rows, "set": on} | ({"noise": noise} if noise else {})
            summary.update(metrics=metrics, scored_on=scored_on, steps=step)
        case events.Described(columns):
            summary["statistics"] = msgspec.to_builtins(columns)
        case events.Compared(name, metrics):
            comparison = summary.setdefault("comparison", {"alone": {}, "pooled": {}})
            (comparison["alone"] if name else comparison)[name or "pooled"] = metrics
        case events.Missed(name, metrics):
            summary.setdefault("without", {})[name] = metrics
        case events.Attended(missing):
            summary["missing"] = missing
        case events.Unadapted(metrics):
            summary.setdefault("comparison", {"alone": {}, "pooled": {}})["untuned"] = metrics
        case events.Weighted():
            summary["weighting"] = msgspec.structs.asdict(event)
        case events.Related(links):
            summary["relations"] = msgspec.to_builtins(links)
        case events.Aligned(rows, test_rows):
            summary.update(aligned_rows=rows, aligned_test_rows=test_rows)
        case events.Assessed(roc, calibration):
            summary.update(roc=list(map(list, roc)), calibration=list(map(list, calibration)))
        case events.Ranked(features):
            summary["importance"] = msgspec.to_builtins(features)
        case events.Screened(findings):
            summary["features"] = msgspec.to_builtins(findings)
        case events.Correlated(names, matrix):
            summary["correlations"] = {"features": names, "matrix": matrix}
        case events.Tabulated(name, table):
            summary[name] = table
        case events.Rated(members):
            summary["reputation"] = msgspec.to_builtins(members)
            summary["suspects"] = [name for name, one in members.items() if one.score < _SUSPECT]
        case events.Personalised():
            summary["parties"][party]["personal"] = msgspec.structs.asdict(event)
        case events.Misbehaved(attack, success):
            shown = {} if success is None else {"backdoor_success": success}
            summary["parties"][party] |= {"attack": attack, **shown}
        case events.Spent(epsilon, delta, step, replaced):
            if replaced:
                summary["epsilon_replaced"] = max(replaced, summary.get("epsilon_replaced", 0.0))
            for key, value in (("epsilon", epsilon), ("delta", delta)):
                summary[key] = max(value, summary.get(key, 0.0))
            if step:
                entry = summary["history"].setdefault(step, {"step": step})
                entry["epsilon"] = max(epsilon, entry.get("epsilon", 0.0))
        case events.Offered(contracts, signers):
            summary["contracts"] = [one.plain() for one in contracts]
            summary.update({} if signers is None else {"signers": signers})
        case events.Earned(pay):
            summary.setdefault("payments", {})[party] = pay
        case events.Barred(name, step, sends):
            summary.setdefault("free_riders", {})[name] = {"step": step, "sends": sends}
        case events.Credited():
            summary["contribution"] = _contribution(event)
        case events.Concluded(metrics, trust):
            summary.setdefault("trust", {})[party] = trust
            summary["parties"][party] |= {"metrics": metrics} if metrics else {}
        case events.Booked(entries, head, owed):
            summary["ledger"] = {"entries": entries, "head": head}
            if owed:
                summary["payments"] = summary.get("payments", {}) | owed
        case events.Warned(text, private):
            text += f" {private}" if private and len(summary["parties"]) == 1 else ""
            if text not in summary["warnings"]:
                summary["warnings"].append(text)


def _contribution(credited: events.Credited) -> dict[str, Any]:
    ranked = sorted(credited.parties.items(), key=lambda item: -item[1].value)
    gain = sum(one.value for _, one in ranked)
    parties = {
        name: msgspec.structs.asdict(one) | {"share": one.value / gain if gain > 0 else 0.0}
        for name, one in ranked
    }
    return {"measure": credited.measure, "gain": gain, "parties": parties}


def _over_peers(summary: Summary, journals: Mapping[str | None, list[events.Record]]) -> None:
    """A swarm's metrics are the means of its honest peers', each of which has its own model."""
    honest = {name: one for name, one in summary["parties"].items() if "attack" not in one}
    scores = [
        {
            r.event.step: r.event.metrics
            for r in journals[name]
            if isinstance(r.event, events.Scored)
        }
        for name in honest
    ]
    for entry in summary["history"]:
        entry |= _means([own[entry["step"]] for own in scores if entry["step"] in own])
    summary["metrics"] |= _means([one["metrics"] for one in honest.values() if "metrics" in one])


def _means(each: list[dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for one in each for key in one)
    return {key: fmean(one[key] for one in each if key in one) for key in keys}


def _over_parties(personal: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean of one metric, and that of the worst tenth."""
    metric = next(key for key in ("rmse", "return", "accuracy") if key in personal[0]["own"])
    result: dict[str, Any] = {"metric": metric, "on": personal[0]["on"]}
    for model in ("joint", "own"):
        values = sorted((one[model][metric] for one in personal), reverse=metric == "rmse")
        result[model] = {
            "mean": fmean(values),
            "worst_tenth": fmean(values[: -(-len(values) // 10)]),
        }
    return result


def _seconds(records: list[events.Record]) -> float:
    """From each start to its end, or to its last sign of life if it was killed."""
    total, running = 0.0, False
    for before, after in pairwise(sorted(records, key=lambda record: record.time)):
        if isinstance(before.event, events.Started | events.Ended):
            running = isinstance(before.event, events.Started)
        if running and not isinstance(after.event, events.Started):
            total += after.time - before.time
    return total
