"""The words of a language model: a public list, or those that `text.min_parties` members use.

They are found by `protocols.heavy_hitters`. The coordinator learns, for each word, how many members
use it and how often, and the spelling only of those that enough use.
"""

import hmac
from collections import Counter
from itertools import islice

from hanse.aggregation.aggregator import Aggregator
from hanse.core.errors import InputError
from hanse.core.words import words
from hanse.data.formats import delimited
from hanse.data.rows import Rows
from hanse.jobs.horizontal.settings import MAX_WORDS, Horizontal
from hanse.jobs.same_columns import text_values
from hanse.kind import Inputs, RoleContext
from hanse.protocols.secure_aggregation import heavy_hitters
from hanse.protocols.secure_aggregation.heavy_hitters import Item, Spelled
from hanse.protocols.secure_aggregation.sketch import TAG_BYTES
from hanse.training.warm_start import WarmStart

_WORD_BYTES = 63  # so that one sum spells every word
_FIRST_WIDTH = 1024


def given(job: Horizontal, inputs: Inputs, start: WarmStart | None) -> list[str]:
    """The first words of a file that has the most used first. An earlier model keeps its own."""
    if start or not (job.text and (path := inputs.path(job.text.vocabulary))):
        return []
    try:
        with delimited.open_text(path, job.reading()) as text:
            listed = dict.fromkeys(word for line in text for word in words(line)[:1])
    except OSError as error:
        raise InputError(f"Cannot read text.vocabulary, {path}: {error.strerror}.") from None
    if not listed:
        raise InputError(f"text.vocabulary, {path}, must have a word on each line, and has none.")
    return list(islice(listed, job.text.words))


def agree(site: RoleContext, job: Horizontal, cohort: Aggregator) -> list[str]:
    """The coordinator's side."""
    assert job.text
    add_up = text_values.start_reading(site, job, cohort)
    totals = heavy_hitters.count(add_up, "words", _FIRST_WIDTH)
    common = {tag: total for tag, total in totals.items() if total.holders >= job.text.min_parties}
    if not common:
        raise InputError(
            f"No word is used by {job.text.min_parties} parties. Give text.vocabulary."
        )
    spellings = heavy_hitters.spell(add_up, "words", common)
    cohort.tell(Spelled(), cohort.names)
    uses = {word: common[tag].amount for tag, word in spellings.items() if words(word) == [word]}
    return sorted(uses, key=lambda word: (-uses[word], word))[: job.text.words]


def offer(site: RoleContext, job: Horizontal, rows: Rows) -> None:
    """A member's side."""
    assert rows.texts is not None
    uses = Counter(word.encode() for text in rows.texts for word in words(text))

    def tagged(key: bytes) -> dict[bytes, Item]:
        return {
            hmac.digest(key, word, "sha256")[:TAG_BYTES]: Item(word, count)
            for word, count in uses.most_common(MAX_WORDS)
            if len(word) <= _WORD_BYTES
        }

    text_values.answer(site, job, tagged)
