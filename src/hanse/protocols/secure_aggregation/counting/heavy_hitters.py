"""Private heavy hitters: a reader learns the texts that are common among members, and no other.

1. The members share a key that the reader lacks. Under it, each turns its texts into tags.
2. They sum sketches of their tags, with a count for each. The reader decodes the sum.
3. It names the tags that are common enough, and the members sum the bytes of the texts behind those
   tags. Dividing by the number of holders gives each text.

Assumes. The reader asks for no other tag, and no member gives it the key, with which it could test
a guess at any text. Members that collude, or one that makes up texts, lower the threshold.

Who learns what. The reader: for every tag, how many members hold it and the sum of their counts,
and the texts of those that it names. A member: the tags that are named, and about how many there
are in all.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.net.channel import Channel
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation.counting import sketch
from hanse.protocols.secure_aggregation.counting.sketch import TAG_BYTES, Total
from hanse.protocols.secure_aggregation.sums import Summand
from hanse.protocols.secure_aggregation.verification import requests

MOST_TEXT_BYTES = 1024
"""The longest text that can be recovered, in UTF-8."""
MESSAGES = "Sketch", "Spell", "Spelled"
"""The names of the messages that a member gets, beside those of the sums."""

_MOST_WIDTH = 2**19
"""The widest sketch. Its three rows decode a little over a million tags."""
_PIECE_BYTES = 64  # One sum carries this many bytes of each text.
_PADDING = b"\xff"  # No UTF-8 text holds this byte.

Tag = Annotated[bytes, msgspec.Meta(min_length=TAG_BYTES, max_length=TAG_BYTES)]
AddUp = Callable[[Message, str, int], Integers]
"""A function that sends a request to all members, and returns the sum of their counts. It also
takes a name for the sum, and its length."""


class Sketch(Message, frozen=True):
    """The request of step 2, for a sketch of this width."""

    width: Annotated[int, msgspec.Meta(ge=1, le=_MOST_WIDTH)]


class Spell(Large, frozen=True):
    """The request of step 3, for one piece of the text behind each tag."""

    tags: list[Tag]
    start: Annotated[int, msgspec.Meta(ge=0, le=MOST_TEXT_BYTES)]
    """The first byte of the piece of each text that is wanted."""


class Spelled(Message, frozen=True):
    """Tells the members that the reader has all that it needs."""


class Item(NamedTuple):
    """One of a member's texts, in UTF-8, and its count."""

    text: bytes
    amount: int
    holders: int = 1
    """A stand-in adds the item for so many members at once."""


def count(add_up: AddUp, name: str, width: int) -> dict[bytes, Total]:
    """Run the reader's side of step 2, widening the sketches from `width` until the sum decodes."""
    while True:
        width = min(width, _MOST_WIDTH)
        summed = add_up(Sketch(width), f"the tags of {name} in {width} cells", sketch.size(width))
        totals = sketch.totals(summed)
        if totals is not None:
            return totals
        if width == _MOST_WIDTH:
            raise InputError(
                f"The parties have over a million different {name}, which is the limit."
            )
        width = sketch.wider(summed)


def spell(add_up: AddUp, name: str, wanted: Mapping[bytes, Total]) -> dict[bytes, str]:
    """Run the reader's side of step 3, and return each tag's text. A long one takes several
    sums."""
    texts = dict.fromkeys(wanted, b"")
    unfinished = sorted(wanted)
    for start in range(0, MOST_TEXT_BYTES, _PIECE_BYTES):
        if not unfinished:
            break
        size = len(unfinished) * _PIECE_BYTES // 2
        sums = add_up(Spell(unfinished, start), f"the {name} from byte {start}", size)
        for tag, limbs in zip(unfinished, sums.reshape(len(unfinished), -1), strict=True):
            texts[tag] += (limbs // wanted[tag].holders).astype("<u2").tobytes()
        unfinished = [tag for tag in unfinished if not texts[tag].endswith(_PADDING)]
    return {tag: text.rstrip(_PADDING).decode(errors="replace") for tag, text in texts.items()}


def answer(
    reader: Channel, items: Mapping[bytes, Item], contribute: Callable[[Summand], None]
) -> None:
    """Run a member's side: answer the reader's requests until it has all that it needs."""
    most = (TAG_BYTES + 2) * sketch.ROWS * _MOST_WIDTH
    while True:
        request = reader.receive_any(Sketch, Spell, Spelled, most=most)
        if isinstance(request, Spelled):
            return
        requests.bind(reader, "request", request)
        contribute(summand(request, items))


def summand(request: Sketch | Spell, items: Mapping[bytes, Item]) -> Summand:
    """Return what a member adds to the sum that is requested."""
    if isinstance(request, Sketch):
        amounts = {tag: item.amount for tag, item in items.items()}
        holders = [item.holders for item in items.values()]
        return Summand(counts=sketch.of(amounts, request.width, holders))
    limbs = np.zeros((len(request.tags), _PIECE_BYTES // 2), np.int64)
    for row, item in zip(limbs, map(items.get, request.tags), strict=True):
        if item:
            piece = item.text[request.start :][:_PIECE_BYTES]
            row[:] = np.frombuffer(piece.ljust(_PIECE_BYTES, _PADDING), "<u2")
            row *= item.holders
    return Summand(counts=limbs.ravel())
