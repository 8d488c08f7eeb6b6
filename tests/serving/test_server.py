import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hanse
from hanse import InputError
from hanse.serving import batching
from tests.federation import until
from tests.serving.support import asked, records, same, served
from tests.support import (
    CLEAR,
    ENGINES_TWIN,
    clinics,
    job,
    lenders,
    linear,
    patients,
    simulate,
    trees,
)

ODD = '<img src="x" onerror=alert(1)>'


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    data = {name: rows.rename(columns={"dose": ODD}) for name, rows in clinics().items()}
    _, folder = simulate(data, CLEAR, out=tmp_path_factory.mktemp("clinic"))
    with served(folder) as client:
        yield client, folder, patients(40, 9).rename(columns={"dose": ODD}).drop(columns="sick")


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return simulate(lenders(), CLEAR, trees(), tmp_path_factory.mktemp("bank"))[1]


def holders(data):
    return {name: rows for name, rows in data.items() if name != "bank"}


def test_answers_are_those_of_predict_one_by_one_and_in_a_batch(clinic):
    client, folder, rows = clinic
    texts = rows.select_dtypes(exclude="number").columns[0]
    rows = rows.assign(age=rows.age.mask(rows.index < 3))
    rows.loc[3:7, texts] = ["moon", "?", "1,5", "1.500", f" {rows[texts][0].upper()} "]
    expected = hanse.predict(folder, rows)
    same(asked(client, rows), expected)
    with ThreadPoolExecutor(8) as pool:
        same(
            list(pool.map(lambda row: client.post("/predict", json=row).json(), records(rows))),
            expected,
        )
    assert 'hanse_rows_total{outcome="whole"}' in client.get("/metrics").text
    assert client.get("/health").json() == {"status": "ok"}
    assert "&lt;img" in (page := client.get("/docs").text)
    assert "<img" not in page


def test_images_are_served():
    images = np.random.default_rng(0).integers(0, 256, (60, 4, 4)).astype(np.uint8)
    table = job(data={}, simulate={"parties": 2})
    _, folder = simulate((images, images[:, 0, 0] > 127), CLEAR, table)
    with served(folder) as client:
        rows = pd.DataFrame({"pixels": (images / 255).reshape(60, -1).tolist()})
        same(asked(client, rows), hanse.predict(folder, images))


@pytest.mark.parametrize("table", [trees("multiclass"), linear(), linear("regression")])
@pytest.mark.parametrize("keys", [CLEAR, ENGINES_TWIN], ids=["shares", "engines"])
def test_vertical_answers_are_those_of_predict_and_name_their_parties(table, keys):
    _, folder = simulate(data := lenders(), keys, table)
    with served(folder, holders(data)) as client:
        answers = asked(client, data["bank"])
    same(answers, hanse.predict(folder, data))
    drawn = {answer["id"]: answer["parties"] for answer in answers}
    assert drawn["ID-00003"] == (["bank", "telecom"] if keys == ENGINES_TWIN else ["bank"])
    assert drawn["ID-00006"] == ["bank", "bureau"]
    assert drawn["ID-00009"] == ["bank", "bureau", "telecom"]


def test_a_bad_request_is_told_its_field_and_not_its_value(clinic, monkeypatch):
    client, _, rows = clinic
    row, json_type = records(rows)[0], {"content-type": "application/json"}
    for path, body, status, said in [
        ("/predict", {"json": row | {"age": "secret"}}, 422, "got `str` - at `$.age`"),
        ("/predict", {"json": row | {"age": 1e99}}, 422, "$.age"),
        ("/predict", {"json": {ODD: 1}}, 422, "`age`"),
        ("/predict/batch", {"json": {"rows": [row, row | {"age": []}]}}, 422, "$.rows[1].age"),
        ("/predict/batch", {"json": {"rows": [row] * 1001}}, 422, "$.rows"),
        ("/predict", {"content": b'{"x":' + b"[" * 10**5, "headers": json_type}, 400, "not JSON"),
        ("/predict", {"content": b'{"\xff": \xff}', "headers": json_type}, 400, "not JSON"),
        ("/predict", {"content": iter([b" " * 2**20] * 9), "headers": json_type}, 413, "8 MiB"),
        ("/predict", {"content": json.dumps(row)}, 415, "Content-Type"),
        ("/predict", {"json": row, "headers": {"host": "rebound.example"}}, 400, "Host"),
    ]:
        response = client.post(path, **body)
        assert (response.status_code, said in response.json()["error"]) == (status, True), said
        assert "secret" not in response.text
    monkeypatch.setattr(batching, "MAX_WAITING", 0)
    assert client.post("/predict", json=row).status_code == 429


@pytest.mark.slow
def test_generated_requests_find_no_server_error_and_answers_fit_the_description(bank):
    checks, statuses = schemathesis.checks, set()
    checks.load_all_checks()
    with served(bank, holders(lenders())) as client:
        api = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
        api.validate()
        operations = [api[path]["POST"] for path in ("/predict", "/predict/batch")]
        cases = [
            o.as_strategy(generation_mode=m)
            for o in operations
            for m in schemathesis.GenerationMode
        ]

        @settings(max_examples=150, suppress_health_check=list(HealthCheck))
        @given(st.one_of(cases))
        def ask(case):
            wanted = [checks.not_a_server_error, checks.response_schema_conformance]
            statuses.add(case.call_and_validate(str(client.base_url), checks=wanted).status_code)

        ask()
    assert {200, 422} <= statuses


def test_a_holder_logs_limits_and_reloads(bank):
    data = lenders()
    data["bureau"].to_csv("bureau.csv", index=False)
    rows = data["bank"][data["bank"].id > "ID-00010"][:5]
    tables = {"bureau": "bureau.csv", "telecom": data["telecom"]}
    with served(bank, tables, local={"serve": {"rate": 2, "log": "slow.jsonl"}}) as client:
        answers = asked(client, rows)
    assert [len(answer["parties"]) for answer in answers] == [3, 3, 1, 1, 1]
    assert "over the rate limit of bureau" in answers[-1]["note"]
    line = json.loads(Path("slow.jsonl").read_text().splitlines()[0])
    assert (line["by"], line["answered"], line["refused"]) == ("bank", list(rows.id[:2]), 3)

    with served(bank, tables) as client:
        data["bureau"][data["bureau"].id != rows.id.iloc[0]].to_csv("bureau.csv", index=False)
        until(lambda: "id unknown to bureau" in asked(client, rows)[0].get("note", ""))
    line = json.loads((bank / "bureau/asked.jsonl").read_text().splitlines()[-1])
    assert (line["answered"], line["unknown"]) == (list(rows.id[1:]), 1)


def test_a_table_that_cannot_be_reloaded_stays_as_it_was(bank, capsys):
    (data := lenders())["bureau"].to_csv("bureau.csv", index=False)
    with served(bank, holders(data) | {"bureau": "bureau.csv"}) as client:
        before = asked(client, data["bank"][:5])
        Path("bureau.csv").write_text("id\n1\n")
        until(lambda: "stays as it was" in capsys.readouterr().err)
        assert asked(client, data["bank"][:5]) == before


def test_a_holder_that_cannot_log_stops_and_that_is_told(bank):
    def lose_the_log():
        with served(bank, holders(data), local={"serve": {"log": "log"}}) as client:
            Path("log").unlink()
            Path("log").mkdir()
            assert asked(client, data["bank"][:1])[0]["parties"] == ["bank"]

    data = lenders()
    with pytest.raises(hanse.RunError, match="Cannot write log: Is a directory"):
        lose_the_log()


def test_categories_that_look_like_numbers_are_read_as_predict_reads_them():
    data = lenders()
    data["bank"]["size"] = np.where(data["bank"].late == "yes", "1,000", "2,500")
    data["bank"].loc[::7, "size"] = "none"
    _, folder = simulate(data, CLEAR | {"data.categorical": ["size"], "data.decimal": "."}, trees())
    with served(folder, holders(data)) as client:
        answers = asked(client, data["bank"])
    same(answers, hanse.predict(folder, data))
    assert "unseen category in size" not in str(answers)


def test_beyond_loopback_it_takes_a_token_and_tls(clinic):
    _, folder, rows = clinic
    hanse.keygen("api")
    Path("token").write_text("0123456789abcdef\n")
    keys = {"token": "token", "certificate": "api.crt", "key": "api.key"}
    for fewer in ({}, {"token": "token"}, {"certificate": "api.crt", "key": "api.key"}):
        with pytest.raises(InputError, match="token and TLS"):
            hanse.serve(folder, host="0.0.0.0", local={"serve": fewer}).__enter__()
    with served(folder, local={"serve": keys}) as client:
        assert client.base_url.scheme == "https"
        assert client.get("/health").status_code == client.get("/ready").status_code == 200
        for token in (b"", b"Bearer wrong", b"Bearer \xff"):
            for path in ("/metrics", "/docs", "/openapi.json"):
                assert client.get(path, headers={"authorization": token}).status_code == 401
        assert client.post("/predict", json=records(rows)[0]).status_code == 401
        client.headers["authorization"] = "Bearer 0123456789abcdef"
        assert len(asked(client, rows)) == len(rows)
        with pytest.raises(httpx.TransportError):
            httpx.get(client.base_url.copy_with(scheme="http"), trust_env=False)


def test_shares_of_different_runs_do_not_serve_together(bank):
    _, other = simulate(data := lenders(), CLEAR, trees())
    shutil.copy(bank / "bureau/model.safetensors", other / "bureau")
    with pytest.raises(InputError, match="different runs"):
        hanse.serve(other, holders(data), port=0).__enter__()
    with pytest.raises(InputError, match="--data bureau=FILE --data telecom=FILE"):
        hanse.serve(bank, port=0).__enter__()
