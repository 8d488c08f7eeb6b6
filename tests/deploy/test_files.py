import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest

from hanse.cli.commands import app
from tests.deploy import services
from tests.deploy.services import DEPLOY, MEMBERS, SITES


def parameters(service):
    name, *rest = service.arguments
    return app.commands[name].make_context(name, rest).params


def config(name):
    return tomllib.loads((DEPLOY / f"config/{name}.toml").read_text())


@pytest.mark.parametrize("name", ["coordinator", "town", "server"])
def test_a_manifest_fits_its_schema_and_the_commands(name):
    resources = services.manifest(name)
    for resource in resources.values():
        kubernetes_validate.validate(resource, "1.33", strict=True)
    assert parameters(services.kubernetes(name))
    workload = resources.get("StatefulSet") or resources["Deployment"]
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert [v["name"] for v in pod["volumes"]] == [m["name"] for m in container["volumeMounts"]]
    container["startupProbes"] = container.pop("startupProbe")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(workload, "1.33", strict=True)


def test_pods_that_share_a_claim_for_one_node_are_kept_on_one_node():
    sharing = [services.template(name) for name in ("town", "server")]
    for pod in sharing:
        affinity = pod["spec"]["affinity"]["podAffinity"]
        (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
        assert term["topologyKey"] == "kubernetes.io/hostname"
        # Its own labels must match too, or the first of them would never be scheduled.
        wanted = term["labelSelector"]["matchLabels"].items()
        assert all(wanted <= other["metadata"]["labels"].items() for other in sharing)


def test_the_compose_file_fits_its_schema():
    flags = ["--builtin-schema", "vendor.compose-spec", DEPLOY / "compose.yaml"]
    subprocess.run([sys.executable, "-m", "check_jsonschema", *flags], check=True)


@pytest.mark.parametrize("read", [services.compose, services.kubernetes, services.systemd])
def test_each_site_has_its_own_name_and_key_and_keeps_its_folder(read):
    assert list(config("federation")["parties"]) == MEMBERS
    for name in SITES:
        site = read(name)
        given = parameters(site)
        assert (site.arguments[0], given["party"]) == ("site", name)
        assert site.mounts[str(given["key"])] == f"keys/{name}.key"
        folder = Path(site.workdir, given["out"])
        (volume,) = (source for path, source in site.mounts.items() if folder.is_relative_to(path))
        assert volume.startswith(name)


def test_only_the_coordinator_has_a_port_and_it_is_the_one_that_members_dial():
    host, port = config("federation")["coordinator"]["address"].split(":")
    assert config("coordinator")["bind"] == f"0.0.0.0:{port}"
    composed = services.compose_file()["services"]
    assert composed[host]["ports"] == [f"{port}:{port}"]
    assert not any("ports" in composed[name] for name in MEMBERS)

    service = services.manifest("coordinator")["Service"]
    assert (service["metadata"]["name"], service["spec"]["ports"]) == (host, [{"port": int(port)}])
    assert service["spec"]["selector"] == services.template("coordinator")["metadata"]["labels"]
    policy = services.manifest("town")["NetworkPolicy"]["spec"]
    assert (policy["policyTypes"], policy.get("ingress")) == (["Ingress"], None)
    labels = services.template("town")["metadata"]["labels"]
    assert policy["podSelector"]["matchLabels"].items() <= labels.items()

    member, coordinator = services.unit("town"), services.unit("coordinator")
    assert (member["SocketBindDeny"], member["SocketBindAllow"]) == (["any"], [])
    assert coordinator["SocketBindAllow"] == [f"tcp:{port}"]


def test_nothing_runs_as_root_or_can_become_it():
    assert "\nUSER 10001\n" in (DEPLOY / "Dockerfile").read_text().rpartition("FROM")[2]
    for service in services.compose_file()["services"].values():
        assert "user" not in service
        assert "no-new-privileges:true" in service["security_opt"]
    for name in ("coordinator", "town", "server"):
        pod = services.template(name)["spec"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["securityContext"]["allowPrivilegeEscalation"] is False
    unit = services.unit("town")
    assert (unit["User"], unit["NoNewPrivileges"]) == (["hanse-town"], ["yes"])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_takes_the_unit_and_finds_it_confined():
    def analyse(*arguments):
        command = ["systemd-analyze", *arguments, "./units/hanse-site@coordinator.service"]
        return subprocess.run(command, capture_output=True, text=True)

    shutil.copytree(DEPLOY / "systemd", "units")
    unit = Path("units", services.UNIT.name)
    unit.write_text(unit.read_text().replace("/opt/hanse/bin/hanse", sys.executable))
    verified = analyse("verify")
    assert (verified.returncode, "hanse-site" in verified.stderr) == (0, False), verified.stderr
    # The scale is from 0 to 100, on which a unit with no hardening has over 90.
    rated = analyse("security", "--offline=yes", "--threshold=20")
    assert rated.returncode == 0, rated.stdout + rated.stderr

    drop_in = "units" / services.DROP_IN.relative_to(DEPLOY / "systemd")
    drop_in.write_text(drop_in.read_text().replace("tcp:", "tpc:"))
    assert "hanse-site" in analyse("verify").stderr
