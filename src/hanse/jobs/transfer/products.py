"""Two parties take an encrypted product of real numbers. Whoever has M learns M^T V.

Besides, it learns a power of two above V's entries, and the other learns the shape of M.
"""

from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import InputError, RunError
from hanse.jobs.engines import Encryption, engine
from hanse.kind import PartyContext
from hanse.net.wire import Message
from hanse.protocols.circle import Circle
from hanse.protocols.product import LATTICE_ROWS, dense

MOST_ENTRIES = 2**26
"""A matrix may have so many entries, which take 512 MB as doubles."""


class MatrixWidth(Message, frozen=True):
    """The party with the matrix says how many columns it has."""

    width: Annotated[int, msgspec.Meta(ge=1, le=MOST_ENTRIES)]


class ValueScale(Message, frozen=True):
    """The party with the values gives their number of columns, and a power of two above them."""

    lanes: Annotated[int, msgspec.Meta(ge=1, le=100_000)]
    power: Annotated[int, msgspec.Meta(ge=-200, le=200)]


class TwoPartyProduct:
    """Each `send_values` at one end meets a `multiply` at the other."""

    def __init__(self, context: PartyContext, hub: str, protection: Encryption) -> None:
        (self._other,) = context.channels.values()
        self._me = context.identity.name
        circle = Circle(self._me, hub, context.channels)
        cipher = engine(protection).cipher
        parties = sorted(context.identity.roster)
        self._exchange = dense.Exchange(circle, context.identity, cipher, parties)

    def send_values(self, values: Doubles, widest: int = MOST_ENTRIES) -> None:
        """Send V, for a matrix of the other's that may have up to `widest` columns."""
        _check(values)
        rows, lanes = values.shape
        power = int(np.frexp(max(np.abs(values).max(), 2.0**-100))[1])
        self._other.send(ValueScale(lanes, power))
        shape = dense.Shape(rows, self._other.receive(MatrixWidth).width, lanes)
        self._other.require(shape.width <= widest, "it has too many inputs for the common rows")
        integers = np.rint(np.ldexp(values, dense.BITS - power)).astype(np.int64)
        nothing = np.zeros((rows, 0), np.int64)
        self._exchange.product([self._me], [self._other.peer], shape, nothing, integers)

    def multiply(self, matrix: Doubles, lanes: int) -> Doubles:
        """Give M^T V, for this party's matrix M and the other's V of `lanes` columns."""
        _check(matrix)
        self._other.send(MatrixWidth(matrix.shape[1]))
        scaled = self._other.receive(ValueScale)
        self._other.require(scaled.lanes == lanes, "its values have another shape")
        units = np.maximum(np.abs(matrix).max(axis=0), 2.0**-100) / 2**dense.BITS
        integers = np.rint(matrix / units).astype(np.int64)
        shape = dense.Shape(len(matrix), len(units), lanes)
        product = self._exchange.product([self._other.peer], [self._me], shape, integers, None)
        return np.asarray(np.ldexp(product * units[:, None], scaled.power - dense.BITS))


def check_size(rows: int, width: int) -> None:
    if rows * width > MOST_ENTRIES or rows > LATTICE_ROWS:
        raise InputError(
            f"A product would be of {rows:,} by {width:,} numbers, and the limit is "
            f"{MOST_ENTRIES:,} in all. Make model.hidden smaller, or leave columns out. With so "
            "many rows in common, a vertical job may fit better."
        )


def _check(numbers: Doubles) -> None:
    check_size(*numbers.shape)
    if not (np.abs(numbers) < 1e30).all():
        raise RunError("Training diverged. Raise method.l2.")
