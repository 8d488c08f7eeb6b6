import numpy as np

import hanse

model = {"weight": np.zeros(2, np.float32), "count": np.array(0), "mask": np.array([True])}
for round in hanse.rounds(model, rows=5):
    model["weight"] += (1 - model["weight"]) / 2
    model["count"] += 1
    round.report(gap=1 - model["weight"][0])
