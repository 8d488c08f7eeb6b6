"""Names, rare values and rare classes stay with their party."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hanse
from hanse.data.schema import Category, Schema
from hanse.jobs.swarm.relay import Relay
from hanse.preparation import categories
from hanse.preparation.categories import NamingThreshold, Value
from hanse.protocols.secure_aggregation.counting import heavy_hitters
from tests.support import CLEAR, Transcript, clinics, job, patients, share, simulate, under

SWARM = {"kind": "swarm", "data": {"label": "sick"}, "training": {"rounds": 1}}
VOTE = {"kind": "vote", "data": {"label": "sick", "task": "multiclass"}}
ONE_ROUND = {"training.rounds": 1}


def visits(each, people=8):
    """Three clinics, whose every patient has so many rows. One has been to all three."""
    data = {}
    for seed, name in enumerate("abc"):
        names = ["Zebedee Shared", *(f"Zebedee {name}{n}" for n in range(1, people))]
        data[name] = patients(each * people, seed).assign(patient=np.repeat(names, each))
    return data


def travelled(text, transcript):
    """Say whether a text was sent, as it is or in the 16-bit limbs in which it is summed."""
    limbs = np.frombuffer(text[: len(text) // 2 * 2].encode(), "<u2").astype("<u4").tobytes()
    return text in str(transcript) or repr(limbs)[2:-1] in str(transcript)


def holders_of(text, folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path.relative_to(folder).parts[0] for path in files if text.encode() in path.read_bytes()
    }


def agreed(folder, party="a"):
    schema = share(folder, party)["preprocessing"]
    return {one["name"]: one.get("values") for one in (*schema["columns"], schema["label"])}


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (job(), ONE_ROUND),
        (job(), ONE_ROUND | CLEAR),
        (job(), ONE_ROUND | under("paillier")),
        (job(), ONE_ROUND | {"privacy.epsilon": 8}),
        (job(model=None, training=None), {}),
        (SWARM, {}),
    ],
    ids=["masked", "clear", "paillier", "privacy", "statistics", "swarm"],
)
@pytest.mark.parametrize("each", [2, 12])
def test_a_name_never_leaves_its_party(table, keys, each):
    if (
        "privacy.epsilon" in keys
    ):  # under which the one who is everywhere may pass, in 3 runs of 1,000
        data = {name: rows[each:] for name, rows in visits(each, 240 // each).items()}
    else:
        data = visits(each, 96 // each)
    summary, folder = simulate(data, keys, table, tap=(transcript := Transcript()))
    assert not travelled("Zebedee", transcript)
    assert holders_of("Zebedee b1", folder) == {"b"}
    assert any(
        "Left out: 'patient'" in warning or "'patient'" in warning
        for warning in summary["warnings"]
    )


def test_the_same_search_finds_values_that_are_common():
    _, folder = simulate(clinics(), CLEAR, tap=(transcript := Transcript()))
    spelled = [entry for entry in transcript if entry[2]["type"] == "Clear"]
    assert travelled("north", spelled)
    assert holders_of("north", folder) == {"a", "b", "c", "coordinator"}


def test_a_value_needs_ten_rows_and_two_parties_and_its_party_is_told():
    data = clinics(rows=100)
    data["a"].loc[:39, "ward"] = "annex"
    for name, rows in (("b", 5), ("c", 4)):
        data[name].loc[: rows - 1, "ward"] = "isle"
        data[name].loc[50:54, "ward"] = "Loft" if name == "b" else "loft"
    summary, folder = simulate(data, ONE_ROUND)
    assert list(map(str.lower, agreed(folder)["ward"])) == [
        "east",
        "loft",
        "north",
        "other",
        "west",
    ]
    assert pd.read_csv(folder / "a/withheld.csv").values.tolist() == [["ward", "annex", 40]]
    assert "c withheld 'isle'" in (folder / "c/events.jsonl").read_text()
    assert "isle" not in json.dumps(summary)
    rows = pd.DataFrame({"age": 50, "dose": 5, "ward": ["annex", "isle", None]})
    annex, isle, missing = hanse.predict(folder, rows)["probability"]
    assert annex == isle != missing


def test_the_rows_of_one_id_count_once():
    data = {name: rows.assign(id=name + rows.index.astype(str)) for name, rows in clinics().items()}
    for name in "ab":
        data[name].loc[:11, ["id", "ward"]] = "regular", "isle"
    assert "isle" in agreed(simulate(data, ONE_ROUND | {"data.ignore": ["id"]})[1])["ward"]
    assert "isle" not in agreed(simulate(data, ONE_ROUND | {"data.id": "id"})[1])["ward"]


@pytest.mark.parametrize("table", [job(), SWARM, VOTE], ids=["horizontal", "swarm", "vote"])
def test_a_class_of_one_party_trains_and_a_rare_one_is_other(table):
    rows = patients(360).assign(site=np.repeat([*"abc"], 120))
    rows.loc[:29, ["sick", "dose"]] = "fever", 30
    rows.loc[100, "sick"] = "kuru"
    keys = {"data.task": "multiclass", "simulate.split": {"kind": "column", "column": "site"}}
    _, folder = simulate(rows, keys, table, tap=(transcript := Transcript()))
    stored = share(folder, "b")
    assert stored.get("preprocessing", stored)["label"]["values"] == ["fever", "no", "other", "yes"]
    assert not travelled("kuru", transcript)
    assert holders_of("kuru", folder) == {"a"}
    if table["kind"] == "horizontal":
        assert set(hanse.predict(folder, rows[:30])["prediction"]) == {"fever"}


@pytest.mark.parametrize(
    ("common", "rare", "positive", "classes"),
    [
        ("No", "Yes", None, ["No", "Yes"]),
        (0, 1, None, ["0", "1"]),
        ("well", "kuru", None, ["well", "not well"]),
        ("well", "kuru", "kuru", ["well", "kuru"]),
        ("well", "kuru", "well", ["not well", "well"]),
    ],
)
def test_a_binary_label_with_a_rare_class_still_trains(common, rare, positive, classes):
    data = {name: rows.assign(sick=common) for name, rows in clinics().items()}
    data["a"].loc[:3, "sick"] = rare
    summary, folder = simulate(data, ONE_ROUND | {"data.positive": positive})
    assert agreed(folder)["sick"] == classes
    assert sorted(summary["parties"]["a"]["labels"].values()) == [4, 56]


def test_a_swarms_readers_pass_on_no_count_and_keep_other_for_a_rare_class(monkeypatch):
    data, told, announce = clinics(), [], Relay.announce
    for name, rows in data.items():
        rows.loc[:14, "sick"] = f"only {name}"
    data["a"].loc[15, "sick"] = "kuru"
    monkeypatch.setattr(
        Relay, "announce", lambda peer, own: told.append(own) or announce(peer, own)
    )
    _, folder = simulate(data, {"data.task": "multiclass"}, SWARM)
    assert agreed(folder)["sick"] == ["no", "only a", "only b", "only c", "other", "yes"]
    found = [one for own in told for one in getattr(own, "found", None) or ()]
    assert {rows for one in found for rows in one.values.values()} == {0}


def test_classes_that_are_all_rare_must_be_declared():
    data = {name: rows[:4] for name, rows in clinics().items()}
    with pytest.raises(hanse.InputError, match=r"list them all as data\.categories\.sick"):
        simulate(data)
    assert simulate(data, {"data.categories.sick": ["no", "yes"]})[0]["status"] == "finished"


def test_a_source_tells_the_target_only_common_values_that_the_target_has():
    data = visits(12, 30)
    table = {"kind": "transfer", "data": {"label": "sick", "source": "a"}}
    data["a"].loc[:19, "ward"] = "annex"
    pair, transcript = {name: data[name] for name in "ab"}, Transcript()
    _, folder = simulate(pair, {"method.kind": "parameters"}, table, tap=transcript)
    assert not travelled("Zebedee", transcript)
    assert holders_of("annex", folder) == {"a"}
    assert agreed(folder, "b")["ward"] == ["east", "north", "other", "west"]


def test_the_audit_finds_rare_values_only_where_the_job_lets_them_out():
    data = clinics()
    for name in "ab":
        data[name].loc[:1, "ward"] = "isle"

    def found(keys):
        result = hanse.audit(job(), data=data, attacks="rare_values", overrides=keys, quiet=True)
        return result.summary["attacks"]["rare_values"]["accuracy"]

    assert (found({}), found({"protection.min_rows": 1})) == (0, 1)


spellings = st.text(min_size=1, max_size=40).filter(str.strip) | st.just("长" * 100)


@given(st.lists(st.dictionaries(spellings, st.integers(1, 10**6), max_size=5), max_size=4))
def test_any_text_is_counted_and_spelled_out(parties):
    draft = Schema("multiclass", [], None, Category("y", []))
    values = [{Value(0, *pair) for pair in own.items()} for own in parties]
    items = [categories.tagged(own, b"key") for own in (*values, ())]

    def add_up(request, topic, length):
        return sum(heavy_hitters.summand(request, own).counts for own in items)

    (found,) = categories.find(add_up, draft, NamingThreshold(rows=1), len(items))
    assert found.values.keys() <= {text for own in parties for text in own}
    assert sum(found.values.values()) == sum(sum(own.values()) for own in parties)
    assert found.withheld == 0
