"""A table can be too small to be safe, too large for the engine, or slow under Paillier."""

from collections.abc import Iterator

from hanse.core.errors import InputError
from hanse.jobs.engines import Lattice, PaillierEngine
from hanse.jobs.vertical.settings import FEW_ROWS, Vertical
from hanse.protocols import product

MIN_ROWS = 20
"""Training needs enough common rows for two groups of `FEW_ROWS`."""
_LONG_SECONDS = 120
"""A run that is expected to take over two minutes gets a warning."""
_ROW_SECONDS = {2048: 0.0007, 3072: 0.002}
"""Encrypting and using one row takes about so much CPU time, by the size of the key."""


def most_rows(job: Vertical) -> int:
    return product.LATTICE_ROWS if isinstance(job.protection, Lattice) else product.MAX_ROWS


def check_rows(job: Vertical, rows: int) -> None:
    if product.LATTICE_ROWS == most_rows(job) < rows:
        raise InputError(
            f"The lattice engine's noise budget has room for {most_rows(job):,} training rows, and "
            f'the parties have {rows:,} in common. Use fewer, or protection.kind = "paillier".'
        )
    if not MIN_ROWS <= rows <= most_rows(job):
        raise InputError(
            f"Training takes {MIN_ROWS} to {most_rows(job):,} common rows, and has {rows:,}."
        )


def check_bins(job: Vertical, bins: int, key: str) -> None:
    """Refuse more bins than the engine has room for. `key` is the setting that makes them."""
    if isinstance(job.protection, Lattice) and bins > product.LATTICE_BINS:
        raise InputError(
            f"The feature holders' columns have {bins:,} bins in all, and the lattice engine's "
            f"limit is {product.LATTICE_BINS:,}. Lower {key}, or leave columns out."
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


def before_matching(job: Vertical, rows: int) -> Iterator[str]:
    """Yield the warnings that follow from the label holder's own number of rows."""
    if job.data.label and not job.uses_columns:
        yield "This job only matches ids. Add [features] to screen the columns, or a [model]."
    elif job.uses_columns and rows * (1 - job.data.test_fraction) > most_rows(job):
        yield f"The run will be refused if over {most_rows(job):,} training rows match."


def after_matching(job: Vertical, rows: int, model_vectors: int) -> Iterator[str]:
    """Yield a warning if Paillier will be slow and the lattice engine could take the rows."""
    if not isinstance(job.protection, PaillierEngine) or rows > product.LATTICE_ROWS:
        return
    screening_vectors = len(job.parties) if job.screening else 0
    vectors = screening_vectors + model_vectors
    seconds = rows * vectors * _ROW_SECONDS[job.protection.key_bits]
    if seconds > _LONG_SECONDS:
        yield (
            f"Paillier may take {seconds / 60:,.0f} minutes of CPU here. With protection.kind = "
            '"lattice" the same result comes far sooner, but that engine is new and unaudited.'
        )
