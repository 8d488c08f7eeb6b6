"""Each data set's privacy budget holds across jobs, restarts, kills and processes."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from hanse import RunError
from hanse.site.approval import JobRefused
from hanse.site.approval.review import Cost
from tests.approval.support import NOISY, OneSite
from tests.kinds import TINY


def _copy(review, id):
    return replace(review, request=replace(review.request, id=id))


def test_jobs_add_up_to_the_budget_and_a_resume_costs_nothing():
    site = OneSite(approve="auto", epsilon=8)
    for _ in range(2):
        assert site.consider(NOISY).status == "approved"
        assert site.budget().reserved == Cost(3, 1e-5)
        site.admit()
        site.configure(approve="auto", epsilon=8)
        site.admit()
    site.approvals.withdraw("job-2")
    assert (site.budget().spent, site.budget().jobs) == (Cost(6, 2e-5), 2)
    refusal = site.consider(NOISY)
    assert refusal.status == "rejected"
    assert "too little of it is left" in refusal.told
    assert not any(map(str.isdigit, refusal.told))
    assert site.consider({"privacy.epsilon": 2}).status == "approved"


def test_delta_has_a_limit_and_decimals_add_up_exactly():
    site = OneSite(approve="auto", epsilon=0.3, delta=1e-4)
    assert site.consider({"privacy": {"epsilon": 0.1, "delta": 2e-4}}).status == "rejected"
    review = site.review({"privacy.epsilon": 0.1})
    verdicts = [site.approvals.consider(_copy(review, id)).status for id in "wxyz"]
    assert verdicts == ["approved", "approved", "approved", "rejected"]


def test_a_job_that_never_starts_gives_its_share_back_and_cannot_start_later():
    site = OneSite(approve="auto", epsilon=3)
    site.consider(NOISY)
    withdrawn = site.last.request
    site.approvals.withdraw(withdrawn.id)
    assert site.consider(NOISY).status == "approved"
    with pytest.raises(JobRefused):
        site.admit(withdrawn)


def test_a_person_cannot_overspend_and_a_lowered_budget_holds_for_approved_jobs():
    site = OneSite(epsilon=4)
    site.consider(NOISY)
    site.consider(NOISY)
    assert site.approve().status == "approved"
    assert site.approvals.approve("job-1", "Ada").status == "rejected"
    site.configure({"datasets": {"heart": {"data": "heart.csv", "epsilon": 2}}}, epsilon=4)
    with pytest.raises(JobRefused, match="too little"):
        site.admit()


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({}, "has no noise"),
        (NOISY | {"privacy.scales": "exact"}, "means and deviations"),
        (NOISY | {"privacy.unit": "party"}, "counted for each row"),
        (NOISY | {"model": None, "privacy.noise": "coordinator"}, "coordinator sees"),
        (NOISY | {"data.test_fraction": 0.2, "data.split_by": "row"}, "held out"),
        (NOISY | {"kind": "vote"}, "classes"),
        (NOISY | {"kind": "swarm", "choice": {}, "protection.kind": "none"}, "chooses by"),
        (NOISY | {"kind": "vote", "vote.asker": "a"}, "sends its rows"),
    ],
)
def test_whatever_noise_does_not_cover_is_refused(keys, why):
    verdict = OneSite(epsilon=8).consider(keys)
    assert verdict.status == "rejected"
    assert why in verdict.told


def test_vertical_jobs_and_test_rows_are_outside_any_budget():
    vertical = TINY["vertical"]
    site = OneSite("bureau", vertical.data["bureau"], epsilon=8)
    keys = NOISY | {"protection.kind": "lattice"}
    verdict = site.consider(keys, table=vertical.table, members=vertical.data)
    assert "not differentially private" in verdict.told
    site.party = "coordinator"
    assert "only tests" in site.consider(NOISY | {"coordinator.dataset": "heart"}).told


def test_a_vote_pays_once_for_all_its_answers():
    site = OneSite(approve="auto", epsilon=3, predictions=True)
    vote = NOISY | {"kind": "vote", "data.categories": {"sick": ["no", "yes"]}}
    for model in None, "job-1":
        assert site.consider(vote, model=model).status == "approved"
        site.admit()
    assert site.budget().spent == Cost(3, 1e-5)


def test_a_budget_that_is_set_later_counts_what_came_before():
    site = OneSite(approve="auto")
    for keys in {}, NOISY:
        site.consider(keys)
        site.admit()
    site.configure(approve="auto", epsilon=5)
    assert site.budget().jobs_without_noise == 1
    assert site.consider(NOISY).status == "rejected"


def test_jobs_that_arrive_together_cannot_overspend():
    site = OneSite(approve="auto", epsilon=10)
    review = site.review(NOISY)
    with ThreadPoolExecutor(8) as pool:
        verdicts = pool.map(site.approvals.consider, [_copy(review, str(n)) for n in range(16)])
    assert [verdict.status for verdict in verdicts].count("approved") == 3


def test_a_damaged_or_vanished_file_is_never_a_fresh_budget():
    site = OneSite(approve="auto", epsilon=8)
    (path,) = site.folder.iterdir()
    path.write_bytes(b"damaged" * 1000)
    with pytest.raises(RunError, match="spent budgets"):
        site.configure()
    path.unlink()
    with pytest.raises(RunError, match="spent budgets"):
        site.budget()


SPENDER = """
import itertools, msgspec, pathlib
from msgspec.structs import replace
from hanse.machine import Local, Policy
from hanse.site.approval import Approvals, Review

review = msgspec.json.decode(pathlib.Path("review.json").read_bytes(), type=Review)
approvals = Approvals(pathlib.Path("site"), Local(policy=Policy(approve="auto")), pathlib.Path())
for number in itertools.count():
    one = replace(review, request=replace(review.request, id=str(number)))
    approvals.consider(one)
    approvals.start(one)
    print(number, flush=True)
"""


@pytest.mark.slow
def test_a_kill_at_any_moment_loses_no_charge_and_doubles_none():
    site = OneSite(approve="auto")
    Path("review.json").write_bytes(msgspec.json.encode(site.review(NOISY)))
    draw = random.Random(0)
    started = 0
    for _ in range(8):
        with subprocess.Popen([sys.executable, "-c", SPENDER], stdout=subprocess.PIPE) as process:
            told = started + draw.randint(1, 5)
            for _ in range(told):
                process.stdout.readline()
            process.kill()
            told += len(process.stdout.readlines())
        started = site.budget().jobs
        assert started in (told, told + 1)  # It may have died between the charge and its word.
        assert site.budget().spent.epsilon == 3 * started
