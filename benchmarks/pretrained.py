"""Fine-tuning pretrained models on unevenly dealt data, and the memory that image folders take.

python -m benchmarks.pretrained [images] [text] [memory]
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import hanse
from benchmarks.harness import SHARED, peak_megabytes
from hanse.models.pytorch.backbones import TextBackbone

UNEVEN = {"parties": 4, "split": {"kind": "dirichlet", "alpha": 0.5}}
SIGNS = {
    "kind": "horizontal",
    "seed": 1,
    "data": {"task": "multiclass", "test_fraction": 0.25, "image_size": 64},
    "simulate": UNEVEN | {"data": str(SHARED / "data/sign_digits/sign_digits.zip")},
    "model": {"kind": "pretrained", "base": "microsoft/resnet-50", "last_blocks": 2},
    "training": {
        "rounds": 45,
        "local_steps": 2,
        "batch_size": 16,
        "learning_rate_decay": 0.97,
        "evaluate_every": 45,
    },
    "strategy": {"kind": "fedavgm"},
}
INTENTS = {
    "kind": "horizontal",
    "seed": 1,
    "data": {"task": "multiclass", "label": "category"},
    "simulate": UNEVEN
    | {
        "data": str(SHARED / "data/banking77/train.csv.gz"),
        "test": str(SHARED / "data/banking77/test.csv.gz"),
    },
    "model": {
        "kind": "pretrained",
        "base": "sentence-transformers/all-MiniLM-L6-v2",
        "last_blocks": 0,
    },
    "training": {"rounds": 30, "local_steps": 8, "evaluate_every": 30},
    "strategy": {"kind": "fedavgm"},
}


def _compared(job):
    started = time.process_time()
    local = {"allow_models": [job["model"]["base"]]}
    run = hanse.run(job, local=local, compare=True, quiet=True)
    comparison = run.summary["comparison"]
    alone = {party: round(one["accuracy"], 4) for party, one in comparison["alone"].items()}
    print(f"{job['model']['base']}, {run.summary['protection']}")
    print(f"  federated {run.metrics['accuracy']:.4f}")
    print(f"  pooled {comparison['pooled']['accuracy']:.4f}")
    print(f"  alone {json.dumps(alone)}")
    print(f"  {time.process_time() - started:.0f} CPU seconds", flush=True)


def images():
    _compared(SIGNS)


def text():
    """The base is frozen, so each text's features are worked out once for all six trainings."""
    forward = TextBackbone.forward
    known = {}

    def remembered(backbone, texts):
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, forward(backbone, np.array(new, object)), strict=True))
        return torch.stack([known[text] for text in texts])

    with mock.patch.object(TextBackbone, "forward", remembered):
        _compared(INTENTS)


def memory():
    """Train a small CNN for one pass over made-up images, and give the process's peak memory."""
    job = {
        "kind": "horizontal",
        "data": {"task": "multiclass", "image_size": 64, "test_fraction": 0.1},
        "simulate": {"data": "images", "parties": 4},
        "model": {"kind": "cnn", "channels": [4, 4], "hidden": [16]},
        "training": {"rounds": 1},
    }
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            _write_images(Path(folder, "images"), count)
            print(f"{count:,} images: {peak_megabytes(job, folder):.1f} MB", flush=True)


def _write_images(folder, count):
    random = np.random.default_rng(0)
    for number in range(count):
        kind = number % 4
        path = folder / f"class_{kind}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(30 * kind, 150 + 30 * kind, (64, 64, 3), np.uint8)
        Image.fromarray(pixels).save(path)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["images", "text", "memory"]:
        globals()[name]()
