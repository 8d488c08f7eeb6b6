from pathlib import Path

import pytest

import hanse
from tests.support import ENGINES_TWIN, PAILLIER, Transcript, lenders, share, simulate, sweep, trees

DATA = lenders(120)
TABLE = trees("multiclass", trees=4, row_fraction=0.8, column_fraction=0.8, local_trees=1)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    transcript, out = Transcript(), tmp_path_factory.mktemp("run")
    simulate(DATA, ENGINES_TWIN, TABLE, out, tap=transcript)
    return {party: share(out, party) for party in DATA}, len(transcript)


def crash_after(frames):
    left = iter(range(frames))

    def tap(*frame):
        if next(left, None) is None:
            raise OSError("the power is out")

    with pytest.raises(hanse.RunError):
        simulate(DATA, ENGINES_TWIN, TABLE, "run", tap=tap)


def resumed(**options):
    summary, _ = simulate(DATA, ENGINES_TWIN, TABLE, "run", resume=True, **options)
    assert [entry["step"] for entry in summary["history"]] == [1, 2, 3, 4]
    return {party: share("run", party) for party in DATA}


@pytest.mark.parametrize(
    "progress", sweep([0.01, 0.2, 0.37, 0.5, 0.68, 0.9, 0.999], 0.2, 0.68, 0.999)
)
def test_a_crash_at_any_point_resumes_to_the_same_shares(unbroken, progress):
    shares, frames = unbroken
    crash_after(int(progress * frames))
    assert resumed() == shares


def test_finished_trees_are_not_grown_again(unbroken):
    crash_after(int(0.9 * unbroken[1]))
    resumed(tap=(transcript := Transcript()))
    assert len(transcript.of("Boost")) == 2  # the last step, to two parties


@pytest.mark.parametrize("party", ["bank", "telecom"])
def test_a_checkpoint_that_is_cut_short_costs_only_its_tail(unbroken, party):
    crash_after(int(0.9 * unbroken[1]))
    path = Path("run", party, "steps.jsonl")
    path.write_bytes(path.read_bytes()[:-9])
    assert resumed() == unbroken[0]


def test_a_finished_run_grows_more_trees(unbroken):
    simulate(DATA, ENGINES_TWIN | {"model.trees": 2}, TABLE, "run")
    assert resumed() == unbroken[0]


def test_a_resume_draws_a_fresh_key():
    transcript = Transcript()
    for count in (1, 2):
        simulate(lenders(40), PAILLIER, trees(trees=count), "run", resume=True, tap=transcript)
    assert len({fields["modulus"] for *_, fields in transcript.of("PaillierKey")}) == 2


def test_changed_rows_are_refused(unbroken):
    crash_after(unbroken[1] // 2)
    with pytest.raises(hanse.InputError, match="The data of bureau has changed"):
        simulate(DATA | {"bureau": DATA["bureau"][1:]}, ENGINES_TWIN, TABLE, "run", resume=True)
