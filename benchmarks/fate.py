"""FATE in an environment of its own, `.peers/fate`, and the tables of the shared workloads."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import EXAMPLES, ROOT

PEERS, HOME = ROOT / "benchmarks/peers", ROOT / ".peers/fate"
CREDIT = {role: EXAMPLES / f"default_credit_hetero_{role}.csv.gz" for role in ("guest", "host")}
CREDIT_KEYS = {"id": "id", "label": "y"}


def seconds(script, files, *others):
    """What one of the scripts in `peers` measures. `others` are parties with no data."""
    python = _installed()
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "seconds")
        variables = {role.upper(): str(path) for role, path in files.items()}
        variables |= {"RESULT": str(result), "PYTHONWARNINGS": "ignore", "OMP_NUM_THREADS": "1"}
        flags = ["--parties", "guest:9999", "host:10000", *others, "--data_dir", folder]
        command = [python, PEERS / script, *flags, "--log_level", "ERROR"]
        subprocess.run(command, env=os.environ | variables, cwd=folder, check=True)
        return float(result.read_text())


def _installed():
    python = HOME / "bin/python"
    if not (HOME / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
        for packages in (["torch"], ["-r", PEERS / "fate.txt"], ["--no-deps", "pyfate==2.2.0"]):
            subprocess.run([*install, *packages], check=True)
        (HOME / "ready").touch()
    return python
