"""The docs are run as a reader would follow them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import hanse
from hanse.runtime.job_file import Local
from hanse.runtime.kinds import KINDS
from tests.federation import free_address
from tests.support import ROOT


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"([^\n]*)\n\n```(sh|toml|python)\n(.*?)```", text, re.DOTALL)


def follow(*pages, **replacements):
    script = "set -e\n"
    for lead, language, body in (block for page in pages for block in blocks(page)):
        if name := re.search(r"Save this.* as `(.+)`", lead):
            body = f"cat > {name[1]} <<'END'\n{body}END\n"
        elif language == "python":
            body = f"python - <<'END'\n{body}END\n"
        script += body
    for old, new in replacements.items():
        script = script.replace(old, new)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_the_vertical_pages_run_as_written():
    follow("docs/vertical.md", "docs/regression.md")
    demo = json.loads(Path("patients/run/summary.json").read_text())
    assert demo["metrics"]["auc"] > demo["comparison"]["alone"]["clinic"]["auc"] > 0.7
    assert "points" in Path("patients/points.csv").read_text().splitlines()[0]
    assert Path("patients/predictions.csv").read_text().startswith("patient,prediction,probability")


def test_the_network_page_runs_as_written():
    follow("docs/network.md", **{"127.0.0.1:7443": free_address()})
    assert Path("patients/predictions.csv").read_text().startswith("patient,prediction,probability")


def test_the_tutorial_and_the_model_page_run_as_written():
    follow("docs/tutorial.md", "docs/runs.md", "docs/privacy.md", "docs/audit.md", "docs/rounds.md")
    for name in ("predictions.csv", "own.csv"):
        assert Path("clinics", name).read_text().startswith("sample,prediction,probability\nS")


def test_the_readmes_job_is_sound():
    (job,) = (body for _, language, body in blocks("README.md") if language == "toml")
    Path("job.toml").write_text(job)
    assert "3 parties" in hanse.explain("job.toml")


@pytest.mark.parametrize("schema", [Local, *(kind.settings for kind in KINDS.values())])
def test_the_reference_names_every_key_and_kind(schema):
    reference = (ROOT / "docs/job.md").read_text(encoding="utf-8")
    for table in msgspec.json.schema(schema)["$defs"].values():
        keys = table["properties"]
        for name in (*keys, *keys.get("kind", {}).get("enum", ())):
            assert re.search(rf"[`\n ]\[?{name}(`|\]| =)", reference), name


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
