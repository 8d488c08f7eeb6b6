"""What a site approves by itself, what it shows a person, and what an approval is bound to."""

import msgspec
import pytest

from hanse import InputError
from hanse.site.approval import JobRefused, Review, reviewing
from hanse.site.tasks import playing
from tests.approval.support import OneSite
from tests.kinds import TINY
from tests.support import patients, slow

SNP = {"kind": "snp", "measurement": "ab" * 48}
TPM = {"kind": "tpm", "measurement": "cd" * 32, "root": "ef" * 32}


def test_by_default_a_person_sees_the_statement_the_check_and_the_changes():
    site = OneSite()
    assert site.consider({"model.l2": 1}).status == "waiting"
    with pytest.raises(JobRefused, match="not approved"):
        site.admit()
    assert site.approve().by == "Ada"
    site.admit()

    assert (
        site.consider({"model.l2": 2, "data.ignore": ["ward"]}, submitter="c").status == "waiting"
    )
    case = site.approvals.case("job-2")
    assert msgspec.json.decode(msgspec.json.encode(site.last), type=Review) == case.review
    assert case.review.disclosure.headline in " ".join(case.review.statement.split())
    assert "200 rows from heart.csv" in case.review.check
    assert case.compared_with == "job-1"
    assert {change.key: (change.before, change.after) for change in case.changes} == {
        "submitter": ("b", "c"),
        "model.l2": (1, 2),
        "data.ignore": ([], ["ward"]),
        "columns here": (["age", "dose", "sick", "ward"], ["age", "dose", "sick"]),
    }


@pytest.mark.parametrize(
    ("rule", "within", "outside"),
    [
        ({"submitters": ["b"]}, {}, {"submitter": "c"}),
        ({"models": ["linear"]}, {}, {"keys": {"model.kind": "trees"}}),
        ({"kinds": ["horizontal"]}, {}, {"keys": {"kind": "swarm"}}),
        ({}, {}, {"keys": {"protection.kind": "none"}}),
        ({"protections": ["masked"]}, {}, {"keys": {"protection.kind": "threshold"}}),
        ({"columns": ["AGE", "sick"]}, {"data.features": ["age"]}, {"keys": {}}),
        (
            {"columns": ["age", "ward", "sick"]},
            {"data.ignore": ["dose"]},
            {"keys": {"data.id": "dose"}},
        ),
        ({"min_rows": 150}, {}, {"keys": {"data.test_fraction": 0.5}}),
        ({"min_parties": 4}, {"protection.min_parties": 4}, {"keys": {}}),
        (
            {"attestation": [SNP, TPM]},
            {"coordinator.attestation": TPM},
            {"keys": {"coordinator.attestation": SNP | {"root": "00" * 32}}},
        ),
        (
            {"attestation": [SNP]},
            {"coordinator.attestation": SNP},
            {"keys": {"parties.b.attestation": SNP}},
        ),
    ],
)
def test_each_rule_starts_a_job_within_it_and_leaves_another_to_a_person(rule, within, outside):
    site = OneSite(approve="auto", **rule)
    verdict = site.consider(**outside)
    assert (verdict.status, verdict.told) == ("waiting", "")
    assert len(verdict.reasons) == 1
    assert all(f"policy.{name}" in verdict.reasons[0] for name in rule)
    assert site.consider(within).status == "approved"


def test_a_rule_can_keep_one_data_set_for_a_person():
    datasets = {"datasets": {name: {"data": "heart.csv"} for name in ("heart", "lung")}}
    site = OneSite(local=datasets, approve="auto", datasets=["heart"])
    assert site.consider({"parties.a.dataset": "lung"}).status == "waiting"
    assert site.consider().status == "approved"


@pytest.mark.parametrize(
    ("key", "weaker", "no_weaker", "members"),
    [
        ("protection.min_parties", 2, 3, "abcd"),
        ("protection.min_parties", 2, None, "ab"),
        ("protection.min_parties", 4, 5, "abcdefgh"),
        ("protection.colluders", 0, 1, "abcde"),
        ("protection.min_rows", 1, 10, "abcde"),
        ("model.rows_per_coefficient", 0, 5, "abcde"),
        ("validation.group_rows", 20, 100, "abcde"),
        ("validation.folds", "parties", None, "abcde"),
        ("defence.group", 2, 3, "abcdefghi"),
        ("data.weight", "age", None, "abcde"),
    ],
)
def test_no_rule_approves_a_weakened_safeguard_unawares(key, weaker, no_weaker, members):
    site = OneSite(approve="auto", few_members=0)
    (reason,) = site.consider({key: weaker}, members=members).reasons
    assert key in reason
    if no_weaker:
        assert site.consider({key: no_weaker}, members=members).status == "approved"
    site.configure(approve="auto", may_weaken=[key], few_members=0)
    assert site.consider({key: weaker}, members=members).status == "approved"


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("training.local_steps", {"training": {"local_steps": 1, "batch_size": 1}}),
        ("protection.verify", {"protection": {"verify": False}}),
        ("vote.asker", {"kind": "vote", "vote.asker": "a"}),
        (
            "protection.min_parties",
            {
                "kind": "swarm",
                "protection.min_parties": 2,
                "graph": {"kind": "listed", "edges": [["a", one] for one in "bcde"]},
            },
        ),
    ],
)
def test_nor_does_one_approve_settings_that_are_weak_only_together(key, keys):
    (reason,) = OneSite(approve="auto").consider(keys).reasons
    assert key in reason


def test_a_prediction_needs_a_rule_of_its_own_and_the_settings_of_its_model():
    vertical = {"table": TINY["vertical"].table, "members": TINY["vertical"].data}
    rules = {"approve": "auto", "protections": ["none"]}
    site = OneSite("bank", TINY["vertical"].data["bank"], **rules)
    site.consider(**vertical)
    assert site.consider(model="job-1", **vertical).status == "rejected"  # It has not started.
    site.admit(site.approvals.case("job-1").review.request)
    TINY["vertical"].data["bank"][["id", "income"]][:7].to_csv("heart.csv", index=False)
    assert "policy.predictions" in site.consider(model="job-1", **vertical).reasons[0]
    site.configure(**rules, predictions=True)
    assert site.consider({"seed": 1}, model="job-1", **vertical).status == "rejected"
    assert site.consider(model="job-1", **vertical).status == "approved"
    assert site.last.points[0].usage.columns == ["id", "income"]
    site.admit()
    site.configure(**rules, predictions=True, epsilon=8)
    assert "joint prediction shows" in site.consider(model="job-1", **vertical).told


def test_sampling_cannot_take_a_sum_below_the_least_parties():
    site = OneSite(approve="auto", min_parties=5)
    assert site.consider(members="abcdefghij").status == "approved"
    sampled = site.consider({"training.parties_per_round": 4}, members="abcdefghij")
    assert "only 3 parties" in sampled.reasons[0]


@pytest.mark.parametrize("kind", ["vote", "vertical", slow("transfer"), slow("swarm")])
def test_every_kind_of_job_is_reviewed_at_every_party(kind):
    tiny = TINY[kind]
    for party, rows in tiny.data.items():
        site = OneSite(party, rows)
        review = site.review(table=tiny.table, members=tiny.data)
        assert (review.refusal, review.problems) == (None, [])
        (point,) = review.points
        assert point.usage.rows == len(rows)
        assert set(point.usage.columns) == set(rows.columns) - {"risk", "band"}
        assert point.protection == review.disclosure.protection
        assert point.weakened == {}


def test_a_column_that_is_ignored_and_groups_the_scores_counts_as_used():
    tiny = TINY["vertical"]
    site = OneSite("bank", tiny.data["bank"])
    review = site.review({"validation.by": "band"}, table=tiny.table, members=tiny.data)
    assert review.points[0].usage.columns == ["band", "id", "income", "late"]
    assert review.points[0].weakened == {}


def test_the_coordinator_decides_with_no_data():
    site = OneSite("coordinator", approve="auto", epsilon=1, min_rows=1000)
    assert site.consider().status == "approved"
    site.admit()


def test_a_fault_in_the_data_makes_a_job_wait_and_tells_other_sites_nothing_of_it():
    rows = patients(200)
    rows["age"] = [*rows["age"][:-1], "Jane Roe"]
    site = OneSite(rows=rows, approve="auto")
    verdict = site.consider()
    assert "Jane Roe" in site.last.problems[0]
    assert (verdict.status, verdict.told) == ("waiting", "")
    assert "could not use this site's data" in verdict.reasons[0]
    patients(200).to_csv("heart.csv", index=False)
    mended = reviewing.review(site.last.request, site.local)
    assert site.approvals.consider(mended).status == "approved"


def test_no_range_covers_a_job_that_could_not_use_the_data():
    site = OneSite()
    site.consider()
    site.approve(**{"model.l2": (0, 10)})
    assert site.consider({"model.l2": 2}).status == "approved"
    review = msgspec.structs.replace(site.review({"model.l2": 3}), problems=["A row is bad."])
    assert site.approvals.consider(review).status == "waiting"


@pytest.mark.parametrize(
    ("party", "keys"),
    [
        ("coordinator", {"coordinator.dataset": "heart"}),
        ("a", {"validation.test_only": ["a"]}),
        ("a", {"kind": "vote", "vote.asker": "a"}),
        ("a", {"model": None}),
    ],
)
def test_sound_data_has_no_problem_in_any_role(party, keys):
    review = OneSite(party).review(keys)
    assert (review.refusal, review.problems) == (None, [])


def test_an_approval_holds_for_no_other_job_and_outlasts_a_restart():
    site = OneSite()
    site.consider()
    with pytest.raises(InputError, match="has changed since you saw it"):
        site.approvals.approve("job-1", "Ada", site.review({"seed": 1}).fingerprint)
    site.approve()
    site.configure()
    asked = site.last.request
    for altered in (
        site.request({"protection.kind": "none"}),
        site.request({"parties.e.dataset": "lung"}),
        site.request({"coordinator.attestation": SNP}),
        site.request(submitter="c"),
        site.request(model="job-0"),
    ):
        with pytest.raises(JobRefused, match="not what this site approved"):
            site.admit(msgspec.structs.replace(altered, id=asked.id))
    site.admit()


def test_data_may_grow_while_a_job_waits_but_gain_no_column():
    site = OneSite()
    site.consider()
    site.approve()
    patients(300).assign(name="x").to_csv("heart.csv", index=False)
    with pytest.raises(JobRefused):
        site.admit()
    patients(300).to_csv("heart.csv", index=False)
    site.admit()


def test_a_resumed_job_gains_no_column_either_and_only_the_site_hears_which():
    site = OneSite()
    site.consider()
    site.approve()
    site.admit()
    patients(200).assign(secret=range(200, 0, -1)).to_csv("heart.csv", index=False)
    with pytest.raises(JobRefused) as refused:
        site.admit()
    failure = playing.failure(refused.value, "a")
    assert "'secret'" in failure.error
    assert failure.told.startswith("Refused by a.")
    assert "secret" not in failure.told


def test_a_job_that_has_ended_elsewhere_is_no_fault_of_this_site():
    site = OneSite(approve="auto")
    site.consider()
    site.approvals.withdraw("job-1")
    with pytest.raises(JobRefused, match="has ended") as refused:
        site.admit()
    assert playing.failure(refused.value, "a").is_passing


def test_one_approval_covers_its_ranges_and_nothing_else():
    site = OneSite()
    site.consider({"model.l2": 1})
    for wrong in {"model.l2": [2, 3]}, {"model.kind": [0, 1]}, {"model.l2": [2, 0]}:
        with pytest.raises(InputError):
            site.approve(**wrong)
    site.approve(**{"model.l2": [0.1, 10], "seed": [0, 9]})
    assert site.consider({"model.l2": 10, "seed": 4}).by == "Ada, with job job-1"
    site.admit()
    for outside in {"model.l2": 11}, {}, {"model.l2": 2, "protection.min_rows": 1}:
        assert site.consider(outside).status == "waiting"
    assert site.consider({"model.l2": 2}, submitter="c").status == "waiting"
    site.approvals.end_ranges("job-1")
    assert site.consider({"model.l2": 2}).status == "waiting"


@pytest.mark.parametrize(
    ("local", "message"),
    [
        ({"policy": {"protections": ["maskd"]}}, "Did you mean 'masked'"),
        ({"policy": {"datasets": ["lung"]}}, "policy.datasets cannot have 'lung'"),
        ({"policy": {"epsilon": 0}}, "policy.epsilon cannot be 0"),
        ({"parties": {"a": {"data": "heart.csv"}}}, "only registered data"),
        ({"datasets": {"heart": {}}}, "datasets.heart.data must be set"),
    ],
)
def test_a_slip_in_the_local_file_is_refused(local, message):
    with pytest.raises(InputError, match=message):
        OneSite(local=local)
