"""The time and traffic of training on shares are estimated here.

The constants are measured, and `python -m benchmarks.shares estimates` checks them against runs.
"""

from hanse import tasks
from hanse.jobs.vertical.algorithms.on_shares import blends
from hanse.jobs.vertical.estimate import Cost, Extent
from hanse.jobs.vertical.settings import Linear, Vertical
from hanse.models.boosting import Trees
from hanse.protocols.shares import matrices

_BEGINNING = Cost(0.5, 5e6, 10)
# A loss takes these for each margin.
_COARSE_SIGMOID = Cost(3.5e-5, 1050)
_FINE_SIGMOID = Cost(5.5e-5, 1900)
_SOFTMAX = Cost(8e-5, 2800)
_SQUARE = Cost(2.5e-5, 520)
# A tree takes these for each level, each bin of a node, and each row of a node.
_LEVEL = Cost(0.06, 0, 140)
_CANDIDATE = Cost(3.2e-4, 3300)
_SIDE = Cost(6e-7, 17)
# A keeper's vector of gradients takes these to hide, for each row, and for each bin of the others.
_VECTOR = Cost(0.025, 0, 0.5)
_HIDDEN_ROW = Cost(3e-7, 32)
_SUMMED_BIN = Cost(1.6e-4, 6200)
_HINTED_BIN = Cost(2.5e-3, 1e5)
_HINTED_ENTRY = Cost(3e-8)
# A product of matrices takes these for each ciphertext, and for each unit of its packing's cost.
_CIPHERTEXT = Cost(0, 2.1e5)
_PACKING = Cost(1.1e-4)
_TRUNCATION = Cost(9e-6, 60)
_NEWTON_STEP = Cost(0.2, 0, 300)
_USUAL_STEPS = 5
_USUAL_DOUBLINGS = 16


def of_trees(job: Vertical, model: Trees, extent: Extent) -> Cost:
    """Estimate growing all of a job's trees."""
    rows = extent.training + extent.test
    bins = sum(sum(extent.bins(name, model.bins)) for name in job.holders)
    nodes = (1 << model.depth) - 1
    vectors = 1 << model.depth - 1
    # Each bin is summed for one keeper, or at a feeder for both, and the second one's is passed on.
    feeders = len(job.feeders)
    passes = (2 + 3 * feeders) / len(job.parties)
    hints = bins * (passes * _HINTED_BIN + extent.training * _HINTED_ENTRY)
    drawn = model.column_fraction * bins
    sums = (
        2 * _VECTOR
        + 2 * (1 + feeders) * extent.training * _HIDDEN_ROW
        + passes * drawn * _SUMMED_BIN
    )
    tree = (model.depth + 1) * _LEVEL + nodes * drawn * _CANDIDATE + vectors * sums
    # Dividing takes two numbers a row in half of the nodes, and the leaves one in all.
    tree += 2 * nodes * rows * _SIDE
    trees = model.trees * extent.outputs
    losses = (model.trees + 1) * _loss(job, extent, rows, _COARSE_SIGMOID)
    scoring = trees * nodes * _SIDE
    ending = (extent.test or extent.training) * scoring + _blends(job, extent, scoring)
    return _BEGINNING + hints + trees * tree + losses + ending


def of_regression(job: Vertical, model: Linear, extent: Extent) -> Cost:
    """Estimate fitting a job's regression, in the usual number of steps."""
    fed = sum(extent.inputs[name] for name in job.feeders)
    widths = extent.inputs[job.label_holder] + 1 + fed, extent.inputs[job.keeper] + fed
    weights = (sum(extent.inputs.values()) + 1) * max(extent.outputs - 1, 1)
    steps = min(model.epochs, _USUAL_STEPS) if tasks.named(job.data.task).has_classes else 1
    fitting = _newton(job, extent, extent.training, widths, weights, steps)
    return _BEGINNING + fitting + _blends(job, extent, Cost())


def _newton(
    job: Vertical, extent: Extent, rows: int, widths: tuple[int, int], weights: int, steps: int
) -> Cost:
    free = max(weights // max(sum(widths), 1), 1)
    pairs = free * (free + 1) // 2
    point = _loss(job, extent, extent.training, _FINE_SIGMOID) + rows * free * _TRUNCATION
    step = _NEWTON_STEP + pairs * rows * _TRUNCATION
    for width, others in widths, widths[::-1]:
        point += _product(free, width, rows) + _product(free, rows, width)
        step += _product(pairs * width, rows, others) + _product(
            pairs, rows, width * (width + 1) // 2
        )
    squaring = 2 * _product(weights, weights, 2 * weights) + 2 * weights**2 * _TRUNCATION
    return (steps + 1) * point + steps * (step + _USUAL_DOUBLINGS * squaring)


def _blends(job: Vertical, extent: Extent, scoring_a_row: Cost) -> Cost:
    width = 2 + extent.outputs
    steps = _USUAL_STEPS if tasks.named(job.data.task).has_classes else 1
    fitting = _newton(job, extent, extent.training * extent.outputs, (width, width), width, steps)
    return len(blends.sets_of_absent(job.feeders)) * (fitting + extent.training * scoring_a_row)


def _loss(job: Vertical, extent: Extent, rows: int, sigmoid: Cost) -> Cost:
    task = tasks.named(job.data.task)
    each = _SOFTMAX if task.has_output_per_class else sigmoid if task.has_classes else _SQUARE
    return rows * extent.outputs * each + Cost(round_trips=20)


def _product(rows: int, inner: int, columns: int) -> Cost:
    if rows * inner * columns <= matrices.FEW_PRODUCTS:
        return rows * inner * columns * Cost(2e-6, 270)
    from hanse.protocols.shares.matrix_product import packing  # Numba is slow to import.

    plan = packing(rows, inner, columns)
    return plan.ciphertexts * _CIPHERTEXT + plan.cost * _PACKING + Cost(round_trips=1)
