"""Running a job, and measuring its CPU and memory with all of its workers."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

import hanse
from hanse.events import Aligned, Began, Stepped
from hanse.kind import Inputs
from hanse.reporting import audit as audit_report
from hanse.runtime import job_file
from hanse.runtime.play import Options, play
from tests.federation import Federation, as_toml

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
EXAMPLES = SHARED / "data/fate_examples"


def run(data, keys, model, test=None, listener=lambda event: None, out=None, **tables):
    """The first party holds the label."""
    table = {"kind": "vertical", "parties": {name: {} for name in data}, "model": model, **tables}
    job = job_file.parse(table | {"data": keys | {"label_holder": next(iter(data))}}, {})
    with tempfile.TemporaryDirectory() as scratch:
        options = Options("benchmark", listener=listener)
        return play(job, Inputs(data=data, test=test or {}), Path(out or scratch), options)


def cpu_seconds(data, keys, model, **tables):
    """Give all parties' CPU seconds from the matched ids to the first step, and for each step."""
    me, marks = psutil.Process(), []

    def listen(event):
        if isinstance(event, Aligned | Stepped) or (isinstance(event, Began) and event.steps):
            workers = family(me, lambda p: sum(p.cpu_times()[:4]) * (p != me))
            marks.append(time.process_time() + sum(me.cpu_times()[2:4]) + workers)

    run(data, keys, model, listener=listen, **tables)
    return [after - before for before, after in pairwise(marks)]


def family(process, measure):
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += measure(member)
    return total


def process_usage(process, log=str):
    """Wait for a process. Give its CPU seconds, and its peak of resident memory in bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert not process.returncode, log()
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def joined(table):
    """Run each party as a process. Give the run, and each party's peak memory with its workers."""
    federation = Federation(table, {}, folder=tempfile.mkdtemp())
    processes = {name: federation.start(name) for name in federation.names}
    peaks = dict.fromkeys(processes, 0)
    while running := {name: p for name, p in processes.items() if p.poll() is None}:
        for name, process in running.items():
            with suppress(psutil.NoSuchProcess):
                size = family(psutil.Process(process.pid), lambda one: one.memory_info().rss)
                peaks[name] = max(peaks[name], size)
        time.sleep(0.1)
    assert not any(process.returncode for process in processes.values())
    return federation, peaks


def megabytes(peaks):
    return ", ".join(f"{name} {peak / 1e6:,.0f} MB" for name, peak in peaks.items())


def print_audit(job):
    """Print each attack on a job and on its unprotected twin, and say whether the job leaks."""
    summary = hanse.audit(job, quiet=True).summary
    print(f"Leak: {summary['leak']}")
    for name, outcome in summary["attacks"].items():
        for title, one in (("on shares", outcome), ("unprotected", outcome["unprotected"])):
            print(f"  {name}, {title}: {one['verdict']} {audit_report.figures(one)}")
    return summary["leak"]


def peak_megabytes(job, folder, code="hanse.run('job.toml', quiet=True)"):
    """Write the job, run the code in a new process, and give its peak memory. This needs Linux."""
    lines = (f"{key} = {as_toml(value)}\n" for key, value in job.items())
    Path(folder, "job.toml").write_text("".join(lines))
    program = f"import hanse; {code}; print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
