import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hanse
from hanse import InputError
from tests.federation import Federation, free_address, until
from tests.serving.support import asked, records, same, served
from tests.support import CLEAR, ENGINES_TWIN, lenders, linear, simulate, trees
from tests.transfer import test_methods as methods


def as_party(federation, name):
    return {"job": federation.job, "party": name, "key": f"{name}.key"}


def status(client):
    return client.get("/health").json()["status"]


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"protection.keeper": "telecom"}, ENGINES_TWIN])
def test_no_request_is_lost_when_a_holder_stalls_or_dies_and_it_counts_again_when_back(keys):
    data = lenders()
    _, folder = simulate(data, keys, trees())
    rows = data["bank"][data["bank"].id > "ID-00010"][:40]
    whole = hanse.predict(folder, data | {"bank": rows})
    partial = hanse.predict(folder, data | {"bank": rows}, without="bureau")
    expected = {3: whole["probability"], 2: partial["probability"]}
    federation, over, seen = Federation(trees(), data), threading.Event(), []

    def start():
        flags = ["--job", federation.job, "--as", "bureau", "--data", "bureau.csv", "--port", "0"]
        command = [sys.executable, "-m", "hanse", "serve", folder / "bureau", *flags]
        federation.processes.append(subprocess.Popen(command))
        return federation.processes[-1]

    def load():
        while not over.wait(0.005):
            at = len(seen) % len(rows)
            answer = bank.post("/predict", json=records(rows)[at]).raise_for_status().json()
            seen.append(answer["parties"])
            if "telecom" in answer["parties"]:  # a busy machine can make that late too
                assert answer["probability"] == pytest.approx(expected[len(answer["parties"])][at])

    def answered_by_all():
        answers = asked(bank, rows)
        return all(len(answer["parties"]) == 3 for answer in answers) and answers

    def drawing_on(*parties):
        until(lambda: seen[-1:] == [list(parties)] or loads[0].done())

    with (
        federation,
        served(folder / "bank", **as_party(federation, "bank")) as bank,
        served(folder / "telecom", data["telecom"], **as_party(federation, "telecom")) as telecom,
        ThreadPoolExecutor() as pool,
    ):
        bureau, loads = start(), [pool.submit(load) for _ in range(3)]
        try:
            drawing_on("bank", "bureau", "telecom")
            assert status(bank) == status(telecom) == "ok"
            bureau.send_signal(signal.SIGSTOP)
            drawing_on("bank", "telecom")
            bureau.send_signal(signal.SIGCONT)
            drawing_on("bank", "bureau", "telecom")
            bureau.kill()
            drawing_on("bank", "telecom")
            assert 'hanse_party_up{party="bureau"} 0' in bank.get("/metrics").text
            assert (status(bank), bank.get("/ready").status_code) == ("degraded", 200)
            bureau = start()
            drawing_on("bank", "bureau", "telecom")
        finally:
            over.set()
        for one in loads:
            one.result()
        same(until(answered_by_all), whole)
        assert telecom.post("/predict", json={}).status_code == 404
        bureau.terminate()
        assert bureau.wait(30) == 0


def test_a_share_of_another_run_is_turned_away():
    data = lenders()
    ours, theirs = (simulate(data, CLEAR, trees())[1] for _ in range(2))
    federation = Federation(trees(), data)
    stranger = hanse.serve(theirs, data["bureau"], port=0, **as_party(federation, "bureau"))
    with served(ours, **as_party(federation, "bank")) as bank, stranger as server:
        with pytest.raises(InputError, match="another run"):
            server.wait()
        assert asked(bank, data["bank"][:1])[0]["parties"] == ["bank"]


def test_a_job_that_names_data_sets_is_served_as_it_stands():
    data = lenders()
    _, folder = simulate(data, CLEAR, trees())
    federation = Federation(trees(), data)
    registered = {
        "overrides": {
            "parties.bank": {
                "dataset": "rows",
                "certificate": "bank.crt",
                "address": free_address(),
            }
        },
        "local": {"datasets": {"rows": {"data": "bank.csv"}}},
    }
    with served(folder / "bank", **as_party(federation, "bank"), **registered) as bank:
        assert asked(bank, data["bank"][:1])[0]["parties"] == ["bank"]


def test_over_the_network_predict_does_without_a_party():
    data = lenders()
    _, folder = simulate(data, {"protection.keeper": "telecom"}, linear("regression"))
    federation = Federation(trees(), data)
    futures = [
        federation.pool.submit(
            hanse.predict, folder, data[name], without=["bureau"], **as_party(federation, name)
        )
        for name in ("bank", "telecom")
    ]
    expected = hanse.predict(folder, data, without=["bureau"])
    np.testing.assert_array_equal(futures[0].result(60)["prediction"], expected["prediction"])
    assert futures[1].result(60) == {}


def test_a_transfer_by_features_is_served_only_while_its_source_is_there():
    (data, test), table = methods.views(), methods.job() | {"protection": {"kind": "lattice"}}
    _, folder = simulate(data, {"method.steps": 2}, table)
    rows, federation = test["shop"][:9], Federation(table, data)
    expected = hanse.predict(folder, rows)
    with served(folder / "shop", **as_party(federation, "shop")) as shop:
        for _ in range(2):
            until(lambda: shop.get("/ready").status_code == 503)
            assert shop.post("/predict", json=records(rows)[0]).status_code == 503
            with served(folder / "lab", **as_party(federation, "lab")):
                until(lambda: shop.get("/ready").status_code == 200)
                same(asked(shop, rows), expected)
                same(asked(shop, rows), expected)
