import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import hanse
from hanse import InputError, RunError
from hanse.jobs.transfer.features import training
from hanse.privacy import noise
from tests.federation import Federation
from tests.support import (
    CLEAR,
    LATTICE,
    Transcript,
    crash_at,
    disclosed,
    needs_shared_data,
    patients,
    simulate,
    slow,
    tensors,
)

MLP = {"model": {"kind": "mlp", "hidden": [4]}}


def views(task="binary", common=60, labels=0, width=4):
    """Two noisy views of the same three hidden traits, and the target's test rows."""
    random = np.random.default_rng(0)
    traits = random.normal(size=(500, 3))
    label = {
        "binary": np.where(traits[:, 0] > 0.4, "yes", "no"),
        "multiclass": np.array(["p", "q", "r"])[traits.argmax(axis=1)],
        "regression": 50 + 10 * traits[:, 0],
    }[task]

    def view(prefix, columns):
        values = traits @ np.linalg.qr(random.normal(size=(columns, 3)))[0].T + random.normal(
            0, 0.3, (500, columns)
        )
        frame = pd.DataFrame(100 + 7 * values).add_prefix(prefix)
        return frame.assign(id=[f"PERSON-{n}" for n in range(500)], y=label.astype(object))

    lab, shop = view("secret", 5)[:200], view("own_column", width)[200 - common :]
    train = shop[:-150][::-1].copy()
    train.loc[train.index[labels:], "y"] = None
    return {"lab": lab, "shop": train}, {"shop": shop[-150:]}


def job(task="binary", method="features"):
    data = {"id": "id", "label": "y", "task": task, "source": "lab"}
    return {"kind": "transfer", "data": data, "method": {"kind": method}}


def run(task="binary", method="features", keys=CLEAR, tap=None, **shape):
    data, test = views(task, **shape)
    summary, folder = simulate(data, keys, job(task, method), test=test, tap=tap)
    return summary, folder, test["shop"]


def quiet(method):
    return {"method.noise": 0} if method == "features" else {}


def shifted():
    """The target's patients are older, and it has 25 labels."""
    source, target = patients(1500, 1), patients(3000, 2).query("age > 55")
    train = target[:400].assign(extra=1.0)
    train.loc[train.index[25:], "sick"] = None
    return {"lab": source, "shop": train}, {"shop": target[400:].assign(extra=1.0)}


SHARED = {
    "kind": "transfer",
    "data": {"label": "sick", "source": "lab"},
    "method": {"kind": "parameters"},
}


@pytest.mark.as_shipped
@pytest.mark.parametrize(
    ("task", "method", "keys", "engines"),
    [
        ("binary", "features", {}, [{}, LATTICE]),
        slow("multiclass", "features", MLP | {"method.steps": 3}, [{}, LATTICE]),
        ("regression", "relations", {}, [{}]),
        ("multiclass", "relations", MLP, [LATTICE]),
    ],
)
def test_an_encrypted_run_is_its_clear_twin_and_all_that_travels_is_disclosed(
    task, method, keys, engines
):
    twin, clear, _ = run(task, method, keys | CLEAR, common=30)
    for engine in engines:
        summary, folder, _ = run(task, method, keys | engine, transcript := Transcript(), common=30)
        assert summary["metrics"] == twin["metrics"]
        np.testing.assert_equal(tensors(folder, "shop"), tensors(clear, "shop"))
        for view in summary["disclosure"]["views"]:
            received = {fields["type"] for _, to, fields in transcript if to == view["role"]}
            assert received == disclosed(view)
        assert not any(word in str(transcript) for word in ("PERSON-", "secret", "own_column"))
        assert "secret" not in "".join(str(p.read_bytes()) for p in (folder / "shop").iterdir())


@pytest.mark.parametrize("method", ["features", "relations"])
@pytest.mark.parametrize("task", ["binary", slow("multiclass")])
@pytest.mark.slow
def test_with_no_labels_the_target_does_about_as_well_as_if_it_were_handed_them(task, method):
    summary, folder, test = run(task, method, {"method.rows_per_input": 1} | quiet(method))
    lab, shop = views(task)[0].values()
    common = shop.drop(columns="y").merge(lab[["id", "y"]])
    model = LogisticRegression(max_iter=999).fit(common.filter(like="own") - 100, common["y"])
    assert summary["aligned_rows"] == len(common) == 60
    assert (
        summary["metrics"]["accuracy"]
        > model.score(test.filter(like="own") - 100, test["y"]) - 0.06
    )
    answers = hanse.predict(folder, test.drop(columns="y").iloc[:, ::-1])
    assert (answers["prediction"] == test["y"]).mean() == summary["metrics"]["accuracy"]
    if task == "binary":
        assert answers["probability"].mean() == pytest.approx((test["y"] == "yes").mean(), abs=0.07)
    hanse.verify(folder)


@pytest.mark.parametrize("keys", [{}, MLP])
def test_the_loss_that_is_decrypted_is_the_true_one_and_falls(keys, monkeypatch):
    latest, truths = {}, []

    def spy(party, pair, side):
        latest[party.context.identity.name] = side
        gradient = take(party, pair, side)
        if party.context.identity.name == "shop" and "lab" in latest:
            joint = (side.matrix() * latest["lab"].matrix()).sum()
            truths.append(
                (joint + sum(one.own_terms()[0] for one in latest.values())) / len(side.inputs)
            )
        return gradient

    take = training._joint_gradient
    monkeypatch.setattr(training, "_joint_gradient", spy)
    losses = [
        entry["loss"] for entry in run("multiclass", keys=CLEAR | keys, labels=10)[0]["history"]
    ]
    assert truths
    assert losses[1:] == pytest.approx(truths, rel=1e-4)
    assert losses == sorted(losses, reverse=True)


@pytest.mark.as_shipped
def test_the_relations_are_the_correlations_strongest_first():
    (data, test), local = views("regression"), {"parties": {"lab": {"show_feature_names": True}}}
    done = hanse.run(
        job("regression", "relations"), data=data, test=test, overrides=CLEAR, local=local
    )
    joined = data["shop"].merge(data["lab"], on="id")
    sizes = [abs(link["correlation"]) for link in done.summary["relations"]]
    assert sizes == sorted(sizes, reverse=True)
    for ours, theirs, value in map(dict.values, done.summary["relations"]):
        assert value == pytest.approx(joined[ours].corr(joined[theirs]), abs=2e-5)
    assert done.metrics["rmse"] < 5
    assert "secret0" in (done.folder / "report.html").read_text()


@pytest.mark.parametrize("method", ["parameters", "instances"])
def test_through_shared_columns_the_target_beats_its_own_few_labels(method):
    (data, test), transcript = shifted(), Transcript()
    summary, folder = simulate(data, {"method.kind": method}, SHARED, test=test, tap=transcript)
    assert summary["metrics"]["auc"] > summary["comparison"]["alone"]["shop"]["auc"] + 0.01
    assert summary["warnings"] == [
        "The source lacks 'extra', or shares no common value there. The model does without."
    ]
    assert len(hanse.predict(folder, patients(5))["probability"]) == 5
    for view in summary["disclosure"]["views"]:
        received = {fields["type"] for _, to, fields in transcript if to == view["role"]}
        assert received == disclosed(view)


def test_weights_mend_a_model_that_is_wrong_away_from_the_target():
    """A line cannot fit a parabola, but can fit the stretch of it where the target is."""
    random = np.random.default_rng(0)
    wide, narrow = random.uniform(-3, 3, (2000, 1)), random.normal(1.5, 0.5, (600, 1))
    data, test = (
        {"lab": (wide, wide[:, 0] ** 2), "shop": narrow},
        {"shop": (narrow, narrow[:, 0] ** 2)},
    )
    table = SHARED | {"data": {"source": "lab", "task": "regression"}}
    plain, weighted = (
        simulate(data, {"method.kind": k}, table, test=test)[0] for k in ("parameters", "instances")
    )
    assert weighted["metrics"]["rmse"] < 0.7 * plain["metrics"]["rmse"]
    assert 500 <= weighted["weighting"]["effective"] < 1500
    assert "hurts: shop does better with one answer" in plain["warnings"][0]


def test_the_targets_means_have_their_noise_and_a_resume_gives_the_same_again():
    (data, _), keys = (
        shifted(),
        {"method": {"kind": "instances", "epsilon": 1}, "training.epochs": 1},
    )

    def means(keys, **options):
        summary, _ = simulate(data, keys, SHARED, tap=(transcript := Transcript()), **options)
        return np.frombuffer(transcript.of("Moments")[0][2]["values"]), summary

    exact = means(keys | CLEAR)[0]
    errors = [means(keys)[0] - exact for _ in range(12)]
    # 4.22 is the Gaussian mechanism's multiplier at epsilon 1 and delta 1e-6.
    assert np.std(errors) == pytest.approx(4.22 * 1.5 * 7.5**0.5 / 400, rel=0.3)
    with pytest.raises(RunError, match="the power failed"):
        simulate(data, keys, SHARED, "run", tap=crash_at(1, "SourceModel"))
    *sums, count = tensors("run", "shop/privacy", "moments-0")["released"]
    again, summary = means(keys, out="run", resume=True)
    rows = count / (0.25 * 1.5 * 7.5**0.5)
    assert rows != 400
    np.testing.assert_allclose(again * rows, sums)
    assert 0.99 < summary["epsilon"] <= 1


@pytest.mark.parametrize("method", ["features", "relations"])
def test_a_target_whose_people_differ_from_the_sources_gets_its_own_odds(method):
    data, _ = views(common=200)
    kept = data["lab"].query("y == 'yes' or index % 9 == 0").id
    data["shop"] = data["shop"][data["shop"].id.isin(kept)]
    _, folder = simulate(data, CLEAR, job(method=method))
    truth = data["shop"].drop(columns="y").merge(data["lab"])["y"] == "yes"
    found = hanse.predict(folder, data["shop"])["probability"].mean()
    assert abs(found - truth.mean()) < abs(found - (data["lab"]["y"] == "yes").mean())


@pytest.mark.parametrize("method", ["features", "relations"])
def test_an_input_that_singles_a_row_out_is_left_out(method):
    data, test = views()
    data["shop"]["isle"] = (data["shop"].id == "PERSON-150").astype(int)
    summary, folder = simulate(data, CLEAR, job(method=method))
    assert "Under 5 common rows differ in 'isle', so that is left out." in summary["warnings"]
    on, off = (hanse.predict(folder, test["shop"].assign(isle=n))["probability"] for n in (1, 0))
    np.testing.assert_array_equal(on, off)


def test_a_source_that_misleads_is_warned_of():
    data, test = shifted()
    data["lab"]["sick"] = data["lab"]["sick"].map({"yes": "no", "no": "yes"})
    assert (
        "The transfer hurts: shop does better alone."
        in simulate(data, {}, SHARED, test=test)[0]["warnings"]
    )


def test_what_the_source_sends_when_no_id_matches_is_disclosed():
    (data, _), transcript = views(), Transcript()
    data["lab"] = data["lab"].assign(id=data["lab"].id.str.lower())
    with pytest.raises(InputError, match="No ids are common"):
        simulate(data, CLEAR, job(), tap=transcript)
    assert [to for _, to, _ in transcript.of("IdForm")] == ["shop"]
    said = " ".join(hanse.explain(job(), data=data).split())
    assert "whether the source's are hashes, numbers or text, and their letter case" in said


def test_rows_that_are_held_out_are_not_matched():
    data, _ = views(labels=999)
    summary, folder = simulate(data, CLEAR | {"data.test_fraction": 0.5}, job())
    assert 20 < summary["aligned_rows"] == len(pd.read_csv(folder / "lab/matched_ids.csv")) < 45


def test_an_earlier_run_can_be_the_source_with_a_layer_frozen():
    data, test = shifted()
    earlier = simulate(
        {"lab": data["lab"], "shop": data["shop"].drop(columns="sick")}, MLP, SHARED
    )[1]
    keys = {"model": MLP["model"] | {"start": str(earlier), "freeze": 1}, "data": {"label": "sick"}}
    summary, folder = simulate({"shop": data["shop"]}, keys, SHARED, test=test)
    before, after = tensors(earlier, "shop"), tensors(folder, "shop")
    assert [name for name in sorted(before) if (before[name] == after[name]).all()] == [
        "1.bias",
        "1.weight",
    ]
    assert summary["metrics"]["auc"] > 0.75
    hanse.verify(folder)


def test_over_the_network_it_trains_and_predicts_as_in_a_simulation():
    data, test = views(common=30)
    test["shop"].to_csv("new.csv", index=False)
    both = Federation(job() | {"protection": {"kind": "lattice"}}, data)
    both.together()
    expected = hanse.predict(simulate(data, CLEAR, job())[1], "new.csv")
    helping = both.pool.submit(hanse.predict, "lab", job=both.job, party="lab", key="lab.key")
    answers = hanse.predict("shop", "new.csv", job=both.job, party="shop", key="shop.key")
    np.testing.assert_allclose(answers["probability"], expected["probability"])
    assert helping.result(30) == {}
    with pytest.raises(InputError, match="share of 'lab' is not here"):
        hanse.predict("shop", "new.csv")


def test_a_gradient_gives_few_rows_labels_away_unless_they_are_randomised():
    data, _ = views("multiclass", common=40, width=45)
    data["shop"].iloc[:, :45] = np.random.default_rng(0).normal(size=(len(data["shop"]), 45))
    bare = {"method.rows_per_input": 1, "method.noise": 0}
    found = hanse.audit(job("multiclass"), data=data, overrides=LATTICE | bare, quiet=True).summary
    assert "can learn much of the other's values" in str(found["disclosure"]["warnings"])
    attack = found["attacks"]["label_guess"]
    assert (attack["leak"], attack["accuracy"] > 0.94, attack["baseline"] < 0.6) == (True,) * 3
    assert len(attack["unprotected"]["findings"]) == 2
    keys = CLEAR | bare | {"privacy.epsilon": 0.05}
    assert (
        hanse.audit(job("multiclass"), data=data, overrides=keys, quiet=True).summary["attacks"][
            "label_guess"
        ]["accuracy"]
        < 0.7
    )


def test_randomised_response_has_its_odds():
    answers = np.bincount(noise.respond(np.ones(200_000, int), 3, 1.0))
    assert answers[1] / answers[[0, 2]] == pytest.approx([np.e] * 2, rel=0.04)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"method.kind": "parameters"}, 'no column in common.*"features" or "relations"'),
        ({"method.kind": "instances"}, 'no column in common.*"features" or "relations"'),
        ({}, 'Only 19 ids are common.*"parameters" or "instances"'),
        ({"data": {"label": "y", "source": "lab"}}, 'needs data.id.*"parameters" or "instances"'),
        ({"data.task": "regression"}, 'must be classes.*"relations"'),
        ({"data.source": "labs"}, "Did you mean 'lab'"),
        ({"data.source": "shop"}, "label 'y' is missing"),
        ({"model.freeze": 1}, "none to freeze"),
        ({"model.kind": "cnn"}, "'linear' or 'mlp'"),
        ({"model.start": "run"}, 'is for method.kind = "parameters"'),
    ],
)
def test_refusals_name_the_method_that_would_fit(keys, said):
    with pytest.raises(InputError, match=said):
        simulate(views(common=19)[0], CLEAR | keys, job())


@pytest.mark.slow
@needs_shared_data
def test_digits_from_one_view_to_another():
    from benchmarks import transfer

    case = ("kar", "zer"), 500, 0
    assert transfer.by_rows(*case)["metrics"]["accuracy"] > transfer.handed_over(*case) - 0.03
