"""One SecureBoost tree in FATE. `benchmarks/fate.py` runs this."""

import multiprocessing
import os
from pathlib import Path

import pandas as pd
import psutil
from fate.arch.dataframe import PandasReader
from fate.arch.launchers.multiprocess_launcher import launch
from fate.ml.ensemble.algo.secureboost.hetero import guest, host

SETTINGS = {"num_trees": 1, "max_depth": 3, "max_bin": 32}


def cpu_seconds():
    """Give the CPU seconds of both parties and their workers, the launcher's descendants."""
    launcher = psutil.Process().parent()
    return sum(sum(process.cpu_times()[:4]) for process in launcher.children(recursive=True))


class TimedTree(guest.HeteroDecisionTreeGuest):
    """Times the growing alone, without FATE's reading, binning, keys and gradients."""

    def booster_fit(self, *arguments):
        before = cpu_seconds()
        super().booster_fit(*arguments)
        Path(os.environ["RESULT"]).write_text(str(cpu_seconds() - before))


def party(context):
    frame = pd.read_csv(os.environ["GUEST" if context.is_on_guest else "HOST"])
    frame["sample_id"] = frame["id"]
    label = {"label_name": "y"} if context.is_on_guest else {}
    reader = PandasReader(sample_id_name="sample_id", match_id_name="id", dtype="float32", **label)
    context.cipher.set_phe(context.device, {"kind": "paillier", "key_length": 2048})
    guest.HeteroDecisionTreeGuest = TimedTree
    role = guest.HeteroSecureBoostGuest if context.is_on_guest else host.HeteroSecureBoostHost
    role(**SETTINGS).fit(context, reader.to_frame(context, frame))


if __name__ == "__main__":
    # A progress bar in a first import of transformers fixes the method, which FATE must set.
    multiprocessing.set_start_method(None, force=True)
    launch(party)
