import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import hanse
from hanse import InputError
from tests.support import CLEAR, PAIR, clinics, job, patients, slow, under

DIGITS = load_digits().images.astype("f4") / 16, load_digits().target
ONE_ROW = {"rounds": 2, "local_steps": 1, "batch_size": 1, "weight_decay": 0.1}
OWN, SUM = "one member's own message", "a round's sum"


def digits(attack, model, keys=None, rows=400, parties=5):
    table = job(data={"task": "multiclass"}, model=model, training=ONE_ROW)
    table["simulate"] = {"parties": parties}
    data = tuple(part[:rows] for part in DIGITS)
    result = hanse.audit(table, attacks=attack, data=data, overrides=keys, quiet=True)
    return result.summary["attacks"][attack]


def by_view(attack):
    return {finding["seen"]: finding for finding in attack["findings"]}


@pytest.mark.parametrize("kind", ["masked", slow("threshold"), slow("paillier")])
def test_a_protection_hides_each_message_but_not_a_sum_of_few_rows(kind):
    attack = digits("first_layer", {"kind": "mlp", "hidden": [40]}, under(kind), parties=3)
    own, bare = by_view(attack)[OWN], attack["unprotected"]
    assert (own["recovered"], own["verdict"]) == (0, "Not recovered by this attack.")
    assert own["error"] > own["baseline"]
    assert (attack["leak"], attack["linked_to_party"]) == (True, False)
    assert "not whose they are" in attack["verdict"]
    assert "[privacy]" in attack["advice"]
    assert (SUM in by_view(attack)) == (kind != "paillier")
    assert (bare["linked_to_party"], bare["recovered"], bare["rows"]) == (True, 6, 6)
    assert bare["error"] < 1e-8


def test_of_two_members_each_reads_the_others_row_off_the_model():
    attack = digits("first_layer", {"kind": "linear"}, PAIR, parties=2)
    (member,) = (one for one in attack["findings"] if one["role"] == "A member")
    assert member["verdict"] == "Recovered 2 of 2 rows, which can be only one party's."


@pytest.mark.parametrize("others", [1, 11])
@pytest.mark.parametrize("name", ["a", "z"])
def test_a_party_of_one_row_is_found_wherever_it_stands(name, others):
    data = {f"m{n}": patients(30, n) for n in range(others)} | {name: patients(1, 99)}
    keys = {"training.rounds": 1} | (CLEAR if others > 1 else PAIR)
    result = hanse.audit(job(), attacks="first_layer", data=data, overrides=keys, quiet=True)
    assert result.summary["attacks"]["first_layer"]["recovered"] == 1


def test_noise_that_the_coordinator_adds_does_not_hide_rows_from_it():
    keys = {"privacy": {"epsilon": 1, "unit": "party", "noise": "coordinator", "scales": "exact"}}
    attack = digits("first_layer", {"kind": "mlp", "hidden": [200]}, keys)
    assert [one["leak"] for one in attack["findings"]] == [False, True, False]
    assert "shared" in attack["advice"]


@pytest.mark.slow
def test_a_cnn_gives_a_row_and_its_label_to_gradient_matching():
    model, keys = {"kind": "cnn", "channels": [8], "hidden": [32]}, {"training.rounds": 1}
    attack = digits("gradient_matching", model, CLEAR | keys, parties=2)
    assert max(attack["errors"]) < 0.01 < attack["baseline"]
    assert (attack["linked_to_party"], attack["labels_right"]) == (True, 1)
    assert "unprotected" not in attack


@pytest.mark.slow
def test_with_row_privacy_nothing_is_rebuilt_even_from_a_clear_message():
    keys = CLEAR | {"privacy": {"epsilon": 3, "scales": "exact"}}
    keys["data.categories.label"] = list("0123456789")  # Noise can hide a class of 40 rows.
    attack = digits("first_layer", {"kind": "mlp"}, keys)
    assert not attack["leak"]
    assert all(one["error"] > one["baseline"] for one in attack["findings"])
    assert attack["unprotected"]["leak"]


def test_an_overfitted_model_tells_on_its_rows_and_a_private_one_stays_within_its_epsilon():
    random = np.random.default_rng(0)
    data = {name: (random.normal(size=(200, 150)), random.integers(4, size=200)) for name in "ab"}
    declared = {"task": "multiclass", "categories": {"label": [0, 1, 2, 3]}}
    table = job(data=declared, privacy={"epsilon": 0.5, "scales": "exact"})
    keys = CLEAR | {"training": {"rounds": 10, "learning_rate": 0.3}}
    summary = hanse.audit(
        table, attacks="membership", data=data, overrides=keys, quiet=True
    ).summary
    attack = summary["attacks"]["membership"]
    assert "held a quarter" in summary["notes"][0]
    assert attack["auc_allowed"] == pytest.approx(0.6225, abs=1e-3)
    for private, bare in zip(attack["findings"], attack["unprotected"]["findings"], strict=True):
        assert private["auc_interval"][0] < private["auc_allowed"] < bare["auc_interval"][0]
        assert private["tpr_interval"][0] < private["tpr_allowed"]
        assert bare["leak"]


def test_inversion_finds_what_sets_classes_apart_and_calls_that_no_leak():
    attack = digits("inversion", {"kind": "linear"}, CLEAR | {"training": {"rounds": 10}})
    assert attack["correlation"] > 0.6
    assert not attack["leak"]
    assert len(attack["findings"][0]["exhibits"]) == 10


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_tables_cells_come_back_as_they_were_and_stay_text_in_the_page(task):
    data = {name: rows.replace("east", "<i>east") for name, rows in clinics().items()}
    label = {"binary": "sick", "regression": "dose"}[task]
    table = job(data={"label": label, "task": task}, model={"kind": "mlp"}, training=ONE_ROW)
    keys = CLEAR | {"training.rounds": 1}
    summary = hanse.audit(table, out="out", data=data, overrides=keys, quiet=True).summary
    known = {(f"{row.age}", row.ward) for rows in data.values() for row in rows.itertuples()}
    for exhibit in summary["attacks"]["first_layer"]["findings"][0]["exhibits"]:
        assert exhibit["guess"] == exhibit["original"]
        assert (exhibit["guess"]["age"], exhibit["guess"]["ward"]) in known
    assert summary["attacks"]["gradient_matching"]["error"] < 0.01
    assert list(summary["not_run"]) == [
        *(["inversion", "scores"] if task == "regression" else []),
        "rare_values",
    ]

    page = Path("out/report.html").read_text()
    assert "<i>" not in page
    assert " safe" not in page.lower()
    assert json.loads(Path("out/summary.json").read_text()) == summary
    Path("out/report.html").unlink()
    assert hanse.report("out").read_text() == page


def test_under_ckks_there_is_only_the_ciphertext_and_the_final_model():
    keys = under("ckks") | {"training": ONE_ROW | {"learning_rate": 0.1}}
    summary = hanse.audit(job(), data=clinics(), overrides=keys, quiet=True).summary
    assert list(by_view(summary["attacks"]["first_layer"])) == [OWN]
    assert not summary["attacks"]["first_layer"]["leak"]


def test_it_touches_neither_a_run_nor_an_earlier_audit_nor_a_strangers_files():
    options = {"data": clinics(rows=30), "quiet": True}
    hanse.run(job(), out="run", **options)
    hanse.audit(job(), out="audit", attacks="inversion", **options)
    Path("other").mkdir()
    Path("other/summary.json").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for call, out, force, said in (
        (hanse.audit, "run", True, "never touches one"),
        (hanse.audit, "audit", False, "--force to replace it"),
        (hanse.audit, "other", True, "no audit's"),
        (hanse.run, "audit", True, "in the way"),
    ):
        with pytest.raises(InputError, match=said):
            call(job(), out=out, force=force, **options)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("table", "attacks", "said"),
    [
        (job(model=None, training=None, privacy={"epsilon": 1}), (), "has no .model."),
        (job(), ["gradient_matching"], "No attack could be tried. A linear model"),
        (job(), ["membershp"], "Did you mean 'membership'"),
        (job(), ["label_guess"], "This job has no attack"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(table, attacks, said):
    with pytest.raises(InputError, match=said):
        hanse.audit(table, out="out", attacks=attacks, data=clinics())
    assert not Path("out").exists()
