"""Coordinated logistic regression in FATE. `benchmarks/fate.py` runs this."""

import multiprocessing
import os
from pathlib import Path

import pandas as pd
import psutil
from fate.arch.dataframe import PandasReader
from fate.arch.launchers.multiprocess_launcher import launch
from fate.ml.glm.hetero.coordinated_lr import arbiter, guest, host

SETTINGS = {
    "epochs": 2,
    "batch_size": None,
    "optimizer_param": {
        "method": "sgd",
        "penalty": "l2",
        "alpha": 1e-4,
        "optimizer_params": {"lr": 0.1},
    },
    "learning_rate_param": {"method": "constant", "scheduler_params": {"factor": 1.0}},
}
START = {"method": "zeros", "fit_intercept": True}


def cpu_seconds():
    """Give the CPU seconds of all three parties and their workers, the launcher's descendants."""
    launcher = psutil.Process().parent()
    return sum(sum(process.cpu_times()[:4]) for process in launcher.children(recursive=True))


class TimedEpoch(guest.CoordinatedLREstimatorGuest):
    """Times from the first gradient to the second, so without FATE's reading and keys."""

    began = None

    def asynchronous_compute_gradient(self, *arguments):
        gradient = super().asynchronous_compute_gradient(*arguments)
        if self.began:
            Path(os.environ["RESULT"]).write_text(str(cpu_seconds() - self.began))
        self.began = cpu_seconds()
        return gradient


def party(context):
    context.cipher.set_phe(context.device, {"kind": "paillier", "key_length": 2048})
    if context.is_on_arbiter:
        arbiter.CoordinatedLRModuleArbiter(early_stop="diff", tol=0, **SETTINGS).fit(context)
        return
    frame = pd.read_csv(os.environ["GUEST" if context.is_on_guest else "HOST"])
    frame["sample_id"] = frame["id"]
    label = {"label_name": "y"} if context.is_on_guest else {}
    reader = PandasReader(sample_id_name="sample_id", match_id_name="id", dtype="float32", **label)
    guest.CoordinatedLREstimatorGuest = TimedEpoch
    role = guest.CoordinatedLRModuleGuest if context.is_on_guest else host.CoordinatedLRModuleHost
    role(init_param=dict(START), **SETTINGS).fit(context, reader.to_frame(context, frame))


if __name__ == "__main__":
    # A progress bar in a first import of transformers fixes the method, which FATE must set.
    multiprocessing.set_start_method(None, force=True)
    launch(party)
