"""Measures the workloads and the scaling, and writes `docs/performance.md`.

    python -m benchmarks.performance [PART ...]

With parts, only those are measured again, and the rest are as `.peers/measured.json` has them.
"""

import json
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import jinja2

from benchmarks import budgets, scaling, workloads
from benchmarks.harness import ROOT

KEPT = ROOT / ".peers/measured.json"
MEASURES = workloads.ALL | budgets.ALL


def machine():
    described = Path("/proc/cpuinfo")
    named = described.exists() and re.search(r"model name\s*: (.*)", described.read_text())
    processor = named[1] if named else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, with Python {platform.python_version()}"


def measure(part):
    return list(scaling.measure() if part == "scaling" else map(asdict, MEASURES[part]()))


def main(parts):
    measured = json.loads(KEPT.read_text()) if parts and KEPT.exists() else {}
    KEPT.parent.mkdir(exist_ok=True)
    for part in parts or (*MEASURES, "scaling"):
        # A child's peak of memory starts at its parent's, so each part has a fresh process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured[part] = process.submit(measure, part).result()
        KEPT.write_text(json.dumps(measured))
    template = jinja2.Template(
        (ROOT / "benchmarks/performance.md.jinja").read_text(),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    page = template.render(
        parts=workloads.ALL, budgets=budgets.ALL, measured=measured, machine=machine()
    )
    (ROOT / "docs/performance.md").write_text(page)


if __name__ == "__main__":
    main(sys.argv[1:])
