"""Where the common rows are few, a party projects its inputs onto fewer.

A sum over the common rows gives its recipient an equation for each of its inputs. With about as
many inputs as rows, it could solve those for the other party's value in each row. So where the rows
are few, a party takes part with the leading principal components of its inputs alone.
"""

import numpy as np

from hanse.core.arrays import Array, Doubles


def most_inputs(common_rows: int, rows_per_input: int) -> int:
    return max(common_rows // rows_per_input, 1)


def basis(inputs: Array, most: int) -> Doubles | None:
    """Give the leading principal axes as inputs x components, or `None` if none must go."""
    if inputs.shape[1] <= most:
        return None
    centred = inputs - inputs.mean(axis=0, dtype=np.float64)
    return np.asarray(np.linalg.svd(centred, full_matrices=False)[2][:most].T)
