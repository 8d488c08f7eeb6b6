"""Recorded runs, held against what `hanse explain` says of them."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import chisquare

import hanse
from hanse.core import storage
from tests.support import (
    ENGINES_TWIN,
    LATTICE,
    PAILLIER,
    Transcript,
    disclosed,
    lenders,
    linear,
    screening,
    share,
    simulate,
    trees,
)

DATA = lenders(150)
DATA["bureau"]["debt"] += 1000.1234567  # so that no other bytes look like these


def record(keys, out):
    transcript = Transcript()
    return transcript, *simulate(DATA, keys, trees(), out, tap=transcript)


@pytest.fixture(scope="module")
def encrypted(tmp_path_factory):
    return record(PAILLIER, tmp_path_factory.mktemp("run"))


def leaves(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def received(transcript, party):
    return leaves([fields for _, to, fields in transcript if to == party])


def as_bytes(values):
    return b"".join(v if isinstance(v, bytes) else str(v).encode() for v in values)


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize(
    "table",
    [
        screening(),
        screening(correlations=False),
        linear(),
        linear(kind="scorecard") | {"coordinator": {}},
        linear("regression") | {"coordinator": {}, "features": {}},
    ],
)
def test_screening_and_regression_send_what_is_disclosed(table, parties):
    data, transcript = dict(list(DATA.items())[:parties]), Transcript()
    summary, _ = simulate(data, LATTICE, table, tap=transcript)
    roles = ["bank"], list(data)[1:], ["coordinator"]
    for view, names in zip(summary["disclosure"]["views"], roles, strict=False):
        assert {fields["type"] for _, to, fields in transcript if to in names} == disclosed(view)


@pytest.mark.parametrize("protection", [PAILLIER, LATTICE, ENGINES_TWIN])
def test_each_role_receives_exactly_the_messages_that_are_disclosed(protection):
    transcript = Transcript()
    for count in (1, 2):  # a resume walks the trees, as a prediction does
        keys, table = protection, trees(trees=count)
        summary, _ = simulate(DATA, keys, table, "run", resume=True, tap=transcript)
    for view, party in zip(summary["disclosure"]["views"], ("bank", "bureau"), strict=True):
        kinds = {fields["type"] for _, to, fields in transcript if to == party}
        assert kinds == disclosed(view)
    assert all("bank" in (sender, to) for sender, to, _ in transcript)


def test_no_label_or_gradient_reaches_a_feature_holder(encrypted):
    """The clear twin shows what there is to hide, and that this test can see it."""
    clear, late = record(ENGINES_TWIN, "clear")[0], DATA["bank"].sort_values("id").late[6:] == "yes"
    gradients = np.frombuffer(clear.of("ClearValues")[0][2]["values"], np.int64)[::2]
    np.testing.assert_array_equal(gradients < 0, late)

    everything = received(encrypted[0], "bureau")
    assert not any(isinstance(value, float) or value in ("yes", "no") for value in everything)
    secrets = late.to_numpy().tobytes(), np.packbits(late).tobytes(), gradients[:1].tobytes()
    assert not any(secret in as_bytes(everything) for secret in secrets)
    raw = encrypted[0].of("EncryptedValues")[0][2]["ciphertexts"]
    ciphertexts = np.frombuffer(raw, np.uint8).reshape(len(late), 512)
    assert len(np.unique(ciphertexts, axis=0)) == len(late)
    for rows in (late, ~late):
        assert chisquare(np.bincount(ciphertexts[rows, 8:].ravel())).pvalue > 1e-9


def test_no_residual_or_score_travels_in_the_clear():
    """Again the twin shows what there is to hide."""
    data, seen = {name: DATA[name] for name in ("bank", "bureau")}, {}
    for keys in (ENGINES_TWIN, LATTICE):
        simulate(data, keys, linear(epochs=1), tap=(transcript := Transcript()))
        seen[keys["protection.kind"]] = transcript
    vectors = [raw for *_, f in seen["none"].of("Vectors") for raw in f["parcels"].values()]
    late = data["bank"].sort_values("id").late[3:] == "yes"
    np.testing.assert_array_equal(np.frombuffer(vectors[0], np.int64) < 0, late)
    everything = as_bytes(leaves([fields for *_, fields in seen["lattice"]]))
    assert not any(vector[:16] in everything for vector in vectors)


def test_screening_alone_tells_a_feature_holder_no_figure():
    summary, folder = simulate(DATA, LATTICE, screening(), tap=(transcript := Transcript()))
    assert not any(isinstance(value, float) for value in received(transcript, "bureau"))
    text = "".join(path.read_text() for path in Path(folder, "bureau").iterdir())
    assert not any(word in text for word in ("positives", "information_value", "income"))
    assert "woe" not in re.sub(r"[A-Za-z0-9+/]{16,}", "", text)  # A signature may spell anything.
    assert not any(word in str(summary["features"]) for word in ("debt", "farm", ".3734567"))


def test_no_id_travels(encrypted):
    assert b"ID-00" not in as_bytes(leaves([fields for *_, fields in encrypted[0]]))


def test_no_value_threshold_or_name_reaches_the_label_holder(encrypted):
    transcript, _, folder = encrypted
    thresholds = [rule["below"] for rule in share(folder, "bureau")["rules"] if rule.get("below")]
    assert thresholds
    assert set(thresholds) <= set(DATA["bureau"].debt)
    everything = received(transcript, "bank")
    assert not any(isinstance(value, float) for value in everything)
    for value in DATA["bureau"].debt.dropna():
        assert not any(struct.pack(f, value) in as_bytes(everything) for f in ("<d", ">d"))
    texts = {value for value in everything if isinstance(value, str)}
    assert texts - {storage.checksum(path) for path in folder.glob("*/model.*")} == {
        "FileSummary", "Parameters", "Evaluated", "BinLayout", "CheckpointState",
        "EncryptedSums", "RowFlags", "ShareSaved",
        "Countersigned", "Enrolled", "feature 1", "feature 2",
    }  # fmt: skip


def test_no_folder_holds_anothers_secrets(encrypted):
    folder = encrypted[2]
    leaf = next(node[1] for node in share(folder, "bank")["trees"][0] if node[0] == "leaf")
    secrets = {
        "bank": ["income", '"yes', repr(leaf)],
        "bureau": ["debt", "farm", ".3734567"],
        "telecom": ['"age'],
    }
    for party in DATA:
        text = "".join(p.read_text(errors="replace") for p in Path(folder, party).iterdir())
        for owner, words in secrets.items():
            assert [word in text for word in words] == [owner == party] * len(words)
        assert not any(f"ID-0000{n}" in text for n in range(9))


@pytest.mark.as_shipped
def test_feature_names_appear_only_with_consent():
    local = {"parties": {"bureau": {"show_feature_names": True}}}
    result = hanse.run(trees(), data=DATA, overrides=ENGINES_TWIN, local=local, quiet=True)
    names = {(entry["party"], entry["feature"]) for entry in result.summary["importance"]}
    assert {("bank", "income"), ("bureau", "debt"), ("telecom", "feature 2")} <= names
    page = (result.folder / "report.html").read_text()
    assert all(words in page for words in ("debt", "feature 2", "ROC", "calibration", "KS"))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "Here it sees up to 24: enough for 72 rows"),
        ({}, "a feature holder can guess at labels"),
        ({"privacy.epsilon": 1}, "rules some of its bins out, with noise or without"),
        ({"model.local_trees": 2}, "The first 2 use only the label holder's columns"),
        ({"model.gradient_sampling": {}}, "which rows are hard to predict"),
        (ENGINES_TWIN, "NO PROTECTION"),
        (LATTICE, "the lattice engine, which is unaudited"),
        ({"features": {}}, "count of each label in every bin"),
        ({"features.encode": "woe"}, "and so the count of each label in that bin"),
        ({"model": {"kind": "scorecard"}}, "each row's bins too"),
        ({"model": {"kind": "linear"}, "features": {}}, "can solve for its coefficients"),
        ({"model": {"kind": "linear"}}, "That is no guarantee"),
        ({"model": {"kind": "linear", "batch_size": 99}}, "A feature holder may work out labels"),
    ],
)
def test_explain_needs_no_data_and_states_the_leaks(keys, said):
    table = trees() | {"parties": {name: {"data": "absent.csv"} for name in DATA}}
    assert said in " ".join(
        hanse.explain(
            table, overrides=keys if "protection.kind" in keys else PAILLIER | keys
        ).split()
    )


def test_too_many_sums_for_the_rows_get_a_warning():
    assert "so many sums" in hanse.explain(trees(), data=DATA, overrides=LATTICE)
    assert "so many sums" in hanse.explain(trees(trees=1), data=DATA, overrides=LATTICE)
    assert "so many sums" not in hanse.explain(trees(trees=1, bins=3), data=DATA, overrides=LATTICE)


def test_a_regression_is_warned_of_few_rows_and_of_scores_that_show_the_inputs():
    assert "take its gradient apart" in hanse.explain(linear(), data=DATA, overrides=LATTICE)
    summary, _ = simulate(DATA, ENGINES_TWIN, linear("multiclass"))
    assert summary["warnings"] == ["The scores of telecom show its inputs, up to a linear map."]


def test_plain_sampling_says_nothing_of_the_labels():
    samples = []
    for late in (DATA["bank"].late, DATA["bank"].late.to_numpy()[::-1]):
        data, transcript = DATA | {"bank": DATA["bank"].assign(late=late)}, Transcript()
        simulate(data, ENGINES_TWIN, trees(row_fraction=0.5), tap=transcript)
        samples.append([fields["rows"] for _, to, fields in transcript.of("ClearValues")])
    assert sorted(samples[0]) == sorted(samples[1])


def test_a_split_of_categories_does_not_say_where_the_labels_are_higher():
    rules = []
    for positive in ("yes", "no"):
        _, folder = simulate(DATA, ENGINES_TWIN | {"data.positive": positive}, trees())
        rules.append([r for r in share(folder, "bureau")["rules"] if r["column"] == "trade"])
    assert rules[0] == rules[1] != []
