"""What Hanse adds to a user's own script: CPU in a round, and memory for a large model.

python -m benchmarks.own_script [cpu] [memory]
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from hanse.events import Stepped
from hanse.runtime import job_file
from hanse.runtime.play import Options, play
from tests.federation import Federation

NAMES = "a", "b", "c"
TIMED = """\
import json, time
import hanse, torch
from torch import nn

def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()

model = nn.Sequential(
    *block(3, 32), *block(32, 64), *block(64, 128), nn.Flatten(),
    nn.Linear(2048, {hidden}), nn.ReLU(), nn.Linear({hidden}, 10),
)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
images, labels = torch.randn(32, 3, 32, 32), torch.randint(10, [32])
marks = []
for round in hanse.rounds(model, rows=32):
    start = time.process_time()
    while time.process_time() < start + 1:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
    marks.append((start, time.process_time()))
    round.report(loss=loss)
size = sum(parameter.numel() for parameter in model.parameters())
(hanse.party().folder / "marks.json").write_text(json.dumps([size, marks]))
"""
LARGE = """\
import resource
import hanse, torch
from torch import nn

model = nn.Sequential(*(nn.Linear(2000, 2000, bias=False) for _ in range(25)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for round in hanse.rounds(model, rows=1):
    optimizer.zero_grad()
    model(torch.randn(1, 2000)).sum().backward()
    optimizer.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
LARGE_KIB = 4e8 / 1024


def job(rounds):
    return {
        "kind": "horizontal",
        "data": {},
        "model": {"kind": "script", "script": "train.py"},
        "training": {"rounds": rounds},
        "parties": {name: {} for name in NAMES},
    }


def cpu(hidden, rounds=5):
    """Set all CPU of a masked round, at Hanse and in the scripts, against the loops' bodies."""
    ends = []

    def listen(event):
        if isinstance(event, Stepped):
            ends.append(time.process_time())

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "train.py").write_text(TIMED.format(hidden=hidden))
        inputs = job_file.inputs(folder, {"allow_scripts": [folder / "train.py"]}, {}, {})
        options = Options("benchmark", listener=listen)
        play(job_file.parse(job(rounds), {}), inputs, folder / "run", options)
        logs = [json.loads((folder / "run" / name / "marks.json").read_text()) for name in NAMES]
    ratios = []
    for step in range(1, rounds):
        bare = sum(marks[step][1] - marks[step][0] for _, marks in logs)
        in_scripts = sum(marks[step][1] - marks[step - 1][1] for _, marks in logs)
        ratios.append((in_scripts + ends[step] - ends[step - 1]) / bare)
    print(f"{logs[0][0]:,} parameters, 1 s an epoch: {median(ratios):.3f} times the bare loop")


def memory():
    """Give each process's peak over two masked rounds on loopback, in model sizes."""
    table = job(2) | {"coordinator": {}, "protection": {"min_parties": 3}}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Federation(table, {}, folder=scratch, wait=600, silence=120) as federation,
    ):
        folder = federation.folder
        (folder / "train.py").write_text(LARGE)
        (folder / "local.toml").write_text('allow_scripts = ["train.py"]')
        running = {one: federation.start(one, "--local", "local.toml") for one in federation.names}
        peaks = {}
        while any(process.poll() is None for process in running.values()):
            for name, process in running.items():
                peaks[name] = high_water_mark(process.pid) or peaks.get(name, 0)
            time.sleep(0.2)
        for name, process in running.items():
            assert process.returncode == 0, federation.log(name)
        peaks["a's script"] = int((folder / "a/a/script.log").read_text().split()[-1])
    print(", ".join(f"{name} {peak / LARGE_KIB:.2f}" for name, peak in peaks.items()))


def high_water_mark(pid):
    """Give the most KiB that a process has held, or zero once it has ended. This needs Linux."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    chosen = sys.argv[1:] or ["cpu", "memory"]
    for hidden in (512, 5120) if "cpu" in chosen else ():
        cpu(hidden)
    if "memory" in chosen:
        memory()
