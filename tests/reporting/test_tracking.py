import io
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event

import hanse
from tests.support import CLEAR, clinics, job


def test_figures_go_to_tensorboard_and_mlflow(monkeypatch):
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE", raising=False)
    track = {"tensorboard": "board", "mlflow": Path("flow").absolute().as_uri()}
    run = hanse.run(job(), data=clinics(), overrides=CLEAR, local={"track": track}, quiet=True)
    losses = {entry["step"]: pytest.approx(entry["loss"]) for entry in run.history}

    raw, written = min(Path("board").iterdir()).read_bytes(), []
    while raw:  # a length, its checksum, the record and its checksum
        size = int.from_bytes(raw[:8], "little")
        written.append(Event.FromString(raw[12 : 12 + size]))
        raw = raw[16 + size :]
    scalars = ((one.step, value) for one in written for value in one.summary.value)
    assert {step: one.simple_value for step, one in scalars if one.tag == "loss"} == losses

    import mlflow

    client = mlflow.MlflowClient(track["mlflow"])
    (found,) = client.search_runs(client.get_experiment_by_name("hanse").experiment_id)
    assert {m.step: m.value for m in client.get_metric_history(found.info.run_id, "loss")} == losses
    assert found.info.status == "FINISHED"
    if hasattr(mlflow, "telemetry"):  # the first releases of MLflow 3 have none
        assert mlflow.telemetry.get_telemetry_client() is None


@pytest.fixture
def mlflow_server(monkeypatch):
    """Give the address of a stand-in for MLflow's REST API, and the bodies that it was sent."""
    received = []
    info = {"run_id": "1" * 32, "experiment_id": "1", "run_name": "run", "status": "RUNNING"}
    answer = {"experiment": {"experiment_id": "1"}, "run": {"info": info}, "run_info": info}

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            received.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = respond  # noqa: N815

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_mlflow_prints_nothing_that_a_windows_code_page_lacks(mlflow_server, monkeypatch, capsys):
    address, received = mlflow_server
    monkeypatch.delenv("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", raising=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    hanse.run(job(), data=clinics(), overrides=CLEAR, local={"track": {"mlflow": address}})
    assert b"FINISHED" in received[-1]
    assert "MLflow" not in capsys.readouterr().err


def test_a_tracker_that_fails_at_the_end_does_not_lose_the_run(monkeypatch, capsys):
    def full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("mlflow.MlflowClient.set_terminated", full)
    local = {"track": {"mlflow": Path("flow").absolute().as_uri()}}
    run = hanse.run(job(), data=clinics(), overrides=CLEAR, local=local)
    assert run.summary["status"] == "finished"
    assert "MLflow was not told that the run has ended: No space" in capsys.readouterr().err
