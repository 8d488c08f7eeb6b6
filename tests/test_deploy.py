import subprocess
import sys
from collections import defaultdict

import kubernetes_validate
import pytest
import typer
import yaml

import hanse
from hanse.cli.commands import app
from hanse.runtime import job_file
from tests.support import ROOT

DEPLOY = ROOT / "deploy"


def check_arguments(arguments):
    name, *rest = arguments
    assert typer.main.get_command(app).commands[name].make_context(name, rest).params


@pytest.mark.parametrize("path", sorted(DEPLOY.glob("kubernetes/*")), ids=lambda path: path.stem)
def test_a_manifest_fits_its_schema_and_the_commands(path):
    for resource in (resources := list(yaml.safe_load_all(path.read_text()))):
        kubernetes_validate.validate(resource, "1.33", strict=True)
    (workload,) = (one for one in resources if "template" in one["spec"])
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    check_arguments(container["args"])
    assert [v["name"] for v in pod["volumes"]] == [m["name"] for m in container["volumeMounts"]]
    container["startupProbes"] = container.pop("startupProbe")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(workload, "1.33", strict=True)


def test_pods_that_share_a_claim_for_one_node_are_kept_on_one_node():
    paths, users = DEPLOY.glob("kubernetes/*"), defaultdict(list)
    resources = [one for path in paths for one in yaml.safe_load_all(path.read_text())]
    for pod in (one["spec"]["template"] for one in resources if "template" in one["spec"]):
        for volume in pod["spec"]["volumes"]:
            if claim := volume.get("persistentVolumeClaim"):
                users[claim["claimName"]].append(pod)
    (sharing,) = (pods for pods in users.values() if len(pods) > 1)
    for pod in sharing:
        affinity = pod["spec"]["affinity"]["podAffinity"]
        (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
        assert term["topologyKey"] == "kubernetes.io/hostname"
        # Its own labels must match too, or the first of them would never be scheduled.
        wanted = term["labelSelector"]["matchLabels"].items()
        assert all(wanted <= other["metadata"]["labels"].items() for other in sharing)


def test_the_compose_file_fits_its_schema_and_the_commands():
    flags = ["--builtin-schema", "vendor.compose-spec", DEPLOY / "compose.yaml"]
    subprocess.run([sys.executable, "-m", "check_jsonschema", *flags], check=True)
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        check_arguments(service["command"].split())


def test_their_job_is_sound_and_the_image_is_not_run_as_root():
    for name in ("coordinator", "village", "town", "city"):
        hanse.keygen(name)
    assert "listens at coordinator:7443" in hanse.explain(job_file.read(DEPLOY / "job.toml")[0])
    assert job_file.machine(DEPLOY / "local.toml")[0].serve.token
    assert "\nUSER 10001\n" in (DEPLOY / "Dockerfile").read_text().rpartition("FROM")[2]


def test_the_compose_file_plays_every_party_of_their_job():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    parties = {"coordinator", *job_file.read(DEPLOY / "job.toml")[0]["parties"]}
    assert compose["services"].keys() - {"server"} == compose["volumes"].keys() == parties
    assert parties <= compose["secrets"].keys()
