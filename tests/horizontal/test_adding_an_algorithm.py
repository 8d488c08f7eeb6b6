"""The worked example of docs/adding-an-algorithm.md, followed in a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import hanse
from tests.support import clinics

PAGE = Path(__file__).parents[2] / "docs" / "adding-an-algorithm.md"
USE = """
import json, hanse

assert "find the median of 'age'" in hanse.explain("median.toml")
for kind in ("masked", "none"):
    hanse.run("median.toml", out=kind, overrides={"protection.kind": kind}, quiet=True)
    hanse.verify(kind)
try:
    hanse.explain("median.toml", overrides={"privacy.epsilon": 1})
except hanse.InputError as refusal:
    print(json.dumps([hanse.__file__, str(refusal)]))
"""


def test_one_file_and_one_line_add_a_secure_median():
    module, line, job = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert len(line.splitlines()) == 1
    package = shutil.copytree(Path(hanse.__file__).parent, Path("copy/hanse").resolve())
    (package / "jobs/horizontal/algorithms/median.py").write_text(module)
    registry = package / "jobs/horizontal/registry.py"
    registry.write_text(registry.read_text().replace("_LISTED = (\n", "_LISTED = (\n" + line))
    Path("median.toml").write_text(job)
    data = {name: rows.assign(age=rows.age**3 / 1e4) for name, rows in clinics(rows=101).items()}
    for name, rows in data.items():
        rows.to_csv(f"{name}.csv", index=False)

    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    done = subprocess.run([sys.executable, "-c", USE], env=environment, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    imported, refusal = json.loads(done.stdout)
    assert Path(imported).parent == package
    assert refusal.startswith('[privacy] does not go with algorithm.kind = "median"')

    ages = pd.concat(data.values()).age
    lower_median = ages.quantile(0.5, interpolation="lower")
    precision = ages.std() / 2**8
    assert abs(ages.mean() - lower_median) > 10 * precision
    for kind in ("masked", "none"):
        summary = json.loads(Path(kind, "summary.json").read_text())
        assert summary["median"] == pytest.approx(lower_median, abs=precision)
        assert "The joint median is about" in Path(kind, "report.html").read_text()
