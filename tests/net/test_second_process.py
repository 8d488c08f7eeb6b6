"""A party that is started twice, in two folders, and one that has died and is started again."""

import threading
from pathlib import Path

import numpy as np
import pytest

import hanse
from hanse.jobs.same_columns import local_training
from hanse.net.remote.admissions import Admissions
from hanse.net.remote.link import Link
from tests.federation import Federation, free_address, until
from tests.serving.support import asked, served
from tests.support import CLEAR, clinics, job, lenders, simulate, trees, under, weights
from tests.transfer import test_methods as transfer

FEDERATIONS = {
    "member": lambda: (Federation(job(), clinics()), "a"),
    "dialling leader": lambda: (Federation(job(), clinics(), listeners="abc"), "coordinator"),
    "vertical": lambda: (Federation(trees() | under("none"), lenders(60)), "bureau"),
    "transfer": lambda: (Federation(transfer.job() | under("none"), transfer.views()[0]), "lab"),
    "vote": lambda: (Federation({"kind": "vote", "data": {"label": "sick"}}, clinics()), "a"),
    "swarm": lambda: (Federation(job(kind="swarm"), clinics(), listeners="abc"), "c"),
}


@pytest.fixture
def pause(monkeypatch):
    """Holds every party at its first message, until it is set."""
    put, admit, over, boards = Link.put, Admissions.admit, threading.Event(), set()

    def noted(board, link, hello):
        admit(board, link, hello)
        if board.latest.keys() == board._party.peers.keys():
            boards.add(board)

    monkeypatch.setattr(Link, "put", lambda link, frame: (over.wait(60), put(link, frame)))
    monkeypatch.setattr(Admissions, "admit", noted)
    over.until_linked = lambda run: until(lambda: len(boards) == len(run.names))
    yield over
    over.set()


def warnings(run, name):
    return " ".join(event["text"] for event in run.events(name, "warned"))


@pytest.mark.parametrize("case", FEDERATIONS)
def test_the_first_carries_on_and_the_second_is_refused(pause, case):
    run, twice = FEDERATIONS[case]()
    futures = [run.join(name) for name in run.names]
    pause.until_linked(run)
    error = run.join(twice, out="second", local={"bind": free_address()}).exception(30)
    pause.set()
    assert isinstance(error, hanse.InputError)
    assert f"{twice} is running already" in str(error)
    assert not Path("second").exists()
    assert {future.result(60).summary["status"] for future in futures} == {"finished"}
    said = " ".join(warnings(run, name) for name in run.names)
    assert f"Turned away a second process of {twice}." in said
    assert "The connection to" not in said
    hanse.verify(*run.names, job=run.job)


def test_a_second_listener_on_one_machine_is_told_so(pause):
    run = Federation(job(), clinics(2))
    futures = [run.join(name) for name in run.names]
    pause.until_linked(run)
    assert "running already" in str(run.join("coordinator", out="second").exception(30))
    pause.set()
    assert all(future.result(60) for future in futures)


def test_a_second_leader_with_another_job_does_not_stop_the_members(pause):
    run = Federation(job(), clinics(2), listeners="ab")
    futures = [run.join(name) for name in run.names]
    pause.until_linked(run)
    second = run.join("coordinator", out="second", overrides={"network.wait": 3})
    assert "its job differs" in str(second.exception(30))
    pause.set()
    assert all(future.result(60) for future in futures)


@pytest.mark.slow
def test_a_party_that_died_without_a_word_gets_back_in(monkeypatch):
    """As after a power cut, the coordinator's end of the old connection stays open."""
    run = Federation(job(training={"rounds": 4, "quorum": 2}), clinics(2), silence=1.5)
    optimizer_config, hear, end, died, dead = (
        local_training.optimizer_config,
        Link.hear,
        Link.end,
        [],
        set(),
    )

    def dying(job, schema, step, party, *more):
        if (party, step) == ("a", 2) and not died:
            died.append(step)
            dead.update(link for link in links if link.peer == "a")
            raise KeyboardInterrupt
        return optimizer_config(job, schema, step, party, *more)

    def hearing(link, raw):
        links.add(link)
        if link not in dead:
            hear(link, raw)

    def ending(link, error, *more):
        if link not in dead or "was cut" not in str(error):
            end(link, error, *more)

    links = set()
    monkeypatch.setattr(local_training, "optimizer_config", dying)
    monkeypatch.setattr(Link, "hear", hearing)
    monkeypatch.setattr(Link, "end", ending)
    futures = {name: run.join(name) for name in run.names}
    assert isinstance(futures["a"].exception(60), KeyboardInterrupt)
    again = run.join("a", resume=True).result(60)
    assert "second process" not in warnings(run, "coordinator")
    np.testing.assert_allclose(
        weights(again, "a"), weights(hanse.run(run.job, quiet=True)), atol=1e-6
    )


def test_the_elder_gets_its_place_back_from_one_that_slipped_in(monkeypatch):
    run, admit, admitted = Federation(job(), clinics(2)), Admissions.admit, []
    slipped_in = threading.Event()

    def cut_off_until_then(board, link, hello):
        admit(board, link, hello)
        if link.peer == "coordinator":
            admitted.append((board, link))
            if len(admitted) == 1:
                link.drop()
                slipped_in.wait(60)
            slipped_in.set()

    monkeypatch.setattr(Admissions, "admit", cut_off_until_then)
    coordinator, first = run.join("coordinator"), run.join("a")
    until(lambda: admitted and admitted[0][1].ended)
    second = run.join("a", out="second")
    until(lambda: "has taken the place of a" in warnings(run, "a"))
    monkeypatch.setattr(admitted[1][0], "refusal", hanse.InputError("Its folder is wrong."))
    admitted[1][1].drop()
    run.join("b")
    assert first.result(60).metrics == coordinator.result(60).metrics
    assert second.exception(60)


def test_a_second_server_of_a_holder_is_refused():
    _, folder = simulate(data := lenders(), CLEAR, trees())
    run = Federation(trees(), data)

    def as_party(name):
        return {"job": run.job, "party": name, "key": f"{name}.key"}

    rows = data["bank"][data["bank"].id > "ID-00010"][:1]
    with (
        served(folder, **as_party("bank")) as bank,
        served(folder, data["bureau"], **as_party("bureau")),
    ):
        until(lambda: "bureau" in asked(bank, rows)[0]["parties"])
        with (
            hanse.serve(folder, data["bureau"], port=0, **as_party("bureau")) as second,
            pytest.raises(hanse.InputError, match="bureau is running already"),
        ):
            second.wait()
        until(lambda: "bureau" in asked(bank, rows)[0]["parties"])
