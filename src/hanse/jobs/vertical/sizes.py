"""A table can be too small to be safe, or too large for its protection."""

from collections.abc import Iterator, Mapping, Sequence

from hanse.core.errors import InputError, listing
from hanse.jobs.engines import Lattice
from hanse.jobs.vertical.settings import FEW_ROWS, Vertical
from hanse.jobs.vertical.tables import AlignedTable
from hanse.models.boosting import Trees
from hanse.protocols import product, shares

MIN_ROWS = 20
"""Training needs enough common rows for two groups of `FEW_ROWS`."""
MOST_CELLS = 2**27
"""On shares, a tree's leaves times its rows may be so many, which takes about 2 GB a party."""
_ROWS_A_BIN = 8  # A bin's candidates take as much memory as so many rows.
MOST_MARGINS = 2**23
"""On shares, the rows times the classes may be so many, which takes about 2 GB a party."""
MOST_WEIGHTS = 500
"""On shares, a regression may have so many weights, since a step's cost grows with their cube."""
MOST_INPUTS = 2**27
"""On shares, a regression's rows times its inputs may be so many, which is 1 GB a copy."""


def most_rows(job: Vertical) -> int:
    if job.on_shares:
        return shares.MOST_ROWS
    return product.LATTICE_ROWS if isinstance(job.protection, Lattice) else product.MAX_ROWS


def check_rows(job: Vertical, rows: int) -> None:
    paillier_takes_more = most_rows(job) < product.MAX_ROWS
    if rows > most_rows(job) and paillier_takes_more:
        what = "The arithmetic on shares" if job.on_shares else "The lattice engine's noise budget"
        raise InputError(
            f"{what} has room for {most_rows(job):,} training rows, and the parties have {rows:,} "
            'in common. Use fewer, or protection.kind = "paillier".'
        )
    if not MIN_ROWS <= rows <= most_rows(job):
        raise InputError(
            f"Training takes {MIN_ROWS} to {most_rows(job):,} common rows, and has {rows:,}."
        )


def check_bins(job: Vertical, bins: int, key: str) -> None:
    """Refuse more bins than the engine has room for. `key` is the setting that makes them."""
    if isinstance(job.encryption, Lattice) and bins > product.LATTICE_BINS:
        raise InputError(
            f"The feature holders' columns have {bins:,} bins in all, and the lattice engine's "
            f"limit is {product.LATTICE_BINS:,}. Lower {key}, or leave columns out."
        )


def check_margins_on_shares(rows: int, outputs: int) -> None:
    """Refuse more margins than shares have room for. Test rows count too."""
    if rows * outputs > MOST_MARGINS:
        raise InputError(
            f"On shares the limit is {MOST_MARGINS:,} rows times outputs, and the job has {rows:,} "
            f"training and test rows of {outputs:,}. Use fewer rows, or merge classes."
        )


def check_trees_on_shares(model: Trees, rows: int, bins: int) -> None:
    """Refuse trees that shares have no room for. All parties' bins count, and test rows too."""
    if bins > product.LATTICE_BINS:
        raise InputError(
            f"All parties' columns have {bins:,} bins, and the limit on shares is "
            f"{product.LATTICE_BINS:,}. Lower model.bins, or leave columns out."
        )
    deepest = (MOST_CELLS // (rows + _ROWS_A_BIN * bins)).bit_length() - 1
    if model.depth > deepest:
        raise InputError(
            f"On shares every node has a value for every row. With {rows:,} rows and {bins:,} "
            f"bins, the limit for model.depth is {deepest}. Lower it, or use fewer rows."
        )


def check_regression_on_shares(rows: int, inputs: int, outputs: int) -> None:
    """Refuse a regression that shares have no room for. The intercept counts as an input."""
    way_out = (
        "Leave columns out, group categories or use features.encode, since each category is an "
        'input. Or set protection.kind = "lattice", which shows each party more.'
    )
    if inputs * outputs > MOST_WEIGHTS:
        raise InputError(
            f"The regression has {inputs * outputs:,} weights, and the limit on shares is "
            f"{MOST_WEIGHTS:,}. {way_out}"
        )
    if rows * inputs > MOST_INPUTS:
        raise InputError(
            f"The regression has {inputs:,} inputs, and with {rows:,} rows the limit on shares is "
            f"{MOST_INPUTS // rows:,}. {way_out}"
        )
    if rows * outputs**2 > MOST_INPUTS:
        raise InputError(
            f"With {outputs + 1:,} classes, the limit for a regression on shares is "
            f"{MOST_INPUTS // outputs**2:,} rows. Use fewer rows, or merge classes."
        )


def check_width(what: str, rows: int, widest: int, way_out: str) -> None:
    """Refuse a product over too few rows for the widest party's inputs.

    A product with a party's columns is one equation for each, in as many unknowns as there are
    rows.
    """
    if rows < FEW_ROWS * widest:
        raise InputError(
            f"{what} {rows:,} rows, which are too few to hide behind a party's {widest:,} inputs. "
            f"The limit is {FEW_ROWS} rows for each, so {FEW_ROWS * widest:,}. {way_out}"
        )


def check_overlaps(
    table: AlignedTable, widths: Mapping[str, int], groups: Sequence[Sequence[str]]
) -> None:
    """Do as `check_width` after a left join, where a product is over the ids that a group has."""
    if not table.absent:
        return
    for group in groups:
        if ids := table.training_ids_at(group):
            widest = max(widths[name] for name in group)
            way_out = "Leave columns or a party out."
            check_width(f"The overlap of {listing(group)} has", ids, widest, way_out)


def before_matching(job: Vertical, rows: int) -> Iterator[str]:
    """Yield the warnings that follow from the label holder's own number of rows."""
    if job.data.label and not job.uses_columns:
        yield "This job only matches ids. Add [features] to screen the columns, or a [model]."
    elif job.uses_columns and rows * (1 - job.data.test_fraction) > most_rows(job):
        yield f"The run will be refused if over {most_rows(job):,} training rows match."
