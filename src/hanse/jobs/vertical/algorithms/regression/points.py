"""A scorecard's margins are scaled to points here, which by default are whole numbers.

Each bin's points are rounded, and so are those of the base. The model *is* that rounded table, so a
row's score is exactly the sum of its points, and its probability follows from that score.
"""

from math import ceil, log2

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Doubles
from hanse.jobs.vertical.settings import Linear, Scorecard
from hanse.jobs.vertical.shares import CARD_FORMAT, Points, Share, Slope, WholeSlope

_SPARE_BITS = 2  # A total is opened to a quarter of a point, and so rounds to the right one.


def drops_wrong_signs(model: Linear) -> bool:
    """Say whether a term that runs against its weights of evidence is to be dropped."""
    return isinstance(model, Scorecard) and model.drop_wrong_signs is not False


def scale(model: Linear) -> Points | None:
    """Give the scale that turns margins into points, if the model is a scorecard."""
    if not isinstance(model, Scorecard):
        return None
    factor = float(-model.points_to_double / np.log(2))
    offset = float(model.base_points + factor * np.log(model.base_odds))
    return Points(offset, factor, model.has_whole_points)


def scaled(share: Share, model: Linear) -> Share:
    """Give a scorecard's share its points. That of any other model stays as it is."""
    if not (points := scale(model)):
        return share
    if not points.whole:
        return replace(share, points=points)
    slopes = (term for term in share.terms or [] if isinstance(term, Slope))
    base = points.of(np.array(share.start))
    return replace(
        share,
        format=max(share.format, CARD_FORMAT),
        points=points,
        terms=[WholeSlope(one.column, one.mean, one.weights, points.step) for one in slopes],
        start=((base - points.offset) / points.factor).tolist(),
        resolution=[],
        total_bits=max(ceil(-log2(points.step)), 0) + _SPARE_BITS if share.keeper else 0,
    )


def exact(share: Share, totals: Doubles) -> Doubles:
    """Take out what opening has added to totals of whole points. Others stay as they are."""
    if not (share.points and share.points.whole):
        return totals
    return np.asarray(share.points.of_part(totals) / share.points.factor)
