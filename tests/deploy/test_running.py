import json
import shutil
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import pandas as pd
import psutil
import pytest

import hanse
from hanse import demos
from tests.deploy import services
from tests.deploy.services import DEPLOY, MEMBERS, SITES, Running
from tests.federation import free_address, until

pytestmark = pytest.mark.slow
ROW = {
    "mean_radius": 14,
    "mean_texture": 20,
    "mean_smoothness": 0.1,
    "mean_concavity": 0.08,
    "mean_symmetry": 0.18,
}


@pytest.fixture
def start():
    """Prepare a folder as the docs say, and give a function that starts a service from it."""
    shutil.copytree(DEPLOY / "config", "config")
    demos.write("clinics", Path("data"))
    for name in [*SITES, "tls"]:
        hanse.keygen(name, out="keys")
        shutil.copy(f"keys/{name}.crt", "config")
    Path("keys/token").write_text("5" * 64 + "\n")
    address = free_address()
    with ExitStack() as stack:

        def started(name, service, *more):
            running = Running(name, service, address).start(*more)
            stack.callback(running.stop)
            return running

        yield started


def site_of(running):
    """Give the site in the folder that the service's probe asks after."""
    return hanse.Site(running.workdir / running.service.probe[-1].lstrip("/"))


def listening(running):
    site = psutil.Process(running.process.pid)
    ports = []
    for process in [site, *site.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            ports += [one for one in process.net_connections() if one.status == psutil.CONN_LISTEN]
    return ports


def awaits_approval(site):
    with suppress(hanse.InputError):
        return any(job.needs_approval for job in site.jobs())


def submit_and_approve(running, *flags):
    town = running["town"]
    until(town.is_healthy)
    folder = town.service.probe[-1]
    submitted = town.hanse("submit", "/etc/hanse/job.toml", "--site", folder, *flags)
    assert submitted.returncode == 0, submitted.stderr
    id = submitted.stdout.strip()
    for site in map(site_of, running.values()):
        until(lambda site=site: awaits_approval(site), 180)
        site.approve(id)
    return id


def predict(port, row):
    # The certificate of the test is for no host name, so it is trusted by itself.
    context = ssl.create_default_context(cafile="keys/tls.crt")
    context.check_hostname = False
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {'5' * 64}"}
    request = Request(f"https://127.0.0.1:{port}/predict", json.dumps(row).encode(), headers)
    with suppress(OSError), urlopen(request, context=context) as response:
        return json.load(response)


def test_each_container_of_a_coordinator_is_reached_by_a_member(start):
    town = start("town", services.compose("town"))
    until(town.is_healthy)

    def sees_coordinator():
        return any(one.present for one in site_of(town).members() if one.name == "coordinator")

    for read in (services.compose, services.kubernetes):
        until(lambda: not sees_coordinator())
        coordinator = start(read.__name__, read("coordinator"))
        until(sees_coordinator)
        assert coordinator.is_healthy()
        assert coordinator.stop() == 0


def test_sites_of_all_three_kinds_train_through_a_restart_and_the_model_is_served(start):
    kinds = {"town": services.compose, "village": services.kubernetes}
    running = {name: start(name, kinds.get(name, services.systemd)(name)) for name in SITES}
    longer = {"model.solver": "sgd", "training.rounds": 100}
    id = submit_and_approve(running, *(f"--set={key}={value}" for key, value in longer.items()))
    town, city = site_of(running["town"]), running["city"]
    until(lambda: "step" in town.job(id).detail, 180)
    assert [name for name in SITES if listening(running[name])] == ["coordinator"]

    assert city.stop() == 0
    assert not city.is_healthy()
    assert town.job(id).status != "finished"
    city.start()
    done = town.wait(id)
    assert done.status == "finished", done
    assert all(one.is_healthy() for one in running.values())

    three = {name: {"data": f"../data/{name}.csv"} for name in MEMBERS}
    simulated = hanse.run("config/job.toml", overrides={"parties": three} | longer, quiet=True)
    (expected,) = simulated.predict(pd.DataFrame([ROW]))["probability"]
    Path("town-work").symlink_to("town")
    for read in (services.compose, services.kubernetes):
        port = free_address().rpartition(":")[2]
        start(f"{read.__name__}-server", read("server", id), "--port", port)
        answer = until(lambda port=port: predict(port, ROW), 120)
        assert answer["probability"] == pytest.approx(expected, abs=1e-4)
