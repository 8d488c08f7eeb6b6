"""The parts that a round is put together from. Each is a table of the job with its own arithmetic.

They work on flat vectors and keep nothing. What must outlast a round is in a `State` that they are
handed: the model's at the coordinator, and a member's memory there.
"""

from hanse.core.arrays import Floats

State = dict[str, Floats]
