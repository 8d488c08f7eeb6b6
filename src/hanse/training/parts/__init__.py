"""The parts that a round is put together from. Each is a table of the job, with its arithmetic.

They work on flat vectors and keep nothing themselves. What must outlast a round goes into a `State`
that they are handed: the global model's at the coordinator, and a member's memory at that member.
"""

from hanse.core.arrays import Floats
from hanse.core.compatibility import Properties, Property

State = dict[str, Floats]

READABLE_TRAINING: Properties = Property.LOCAL_TRAINING, Property.READABLE_UPDATES
"""Every part here needs these, since it works on a member's update in the clear."""
