"""Advice on a column of amounts or dates that cannot be read as it is.

A setting is offered only if it suits every cell. What only the party knows is left to fill in.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.errors import Fix, listing
from hanse.core.words import literal, quoted
from hanse.data import dates
from hanse.data.cells import Cells, classify, with_other_spellings
from hanse.data.reading import FILL_IN, PartyReading
from hanse.data.text import is_number, spell

_AROUND_A_NUMBER = re.compile(
    r"[-+(]?(?P<before>(?:Rs|kr|Fr)\.|[^\d.,(+-]*).*?(?P<after>(?:[^\d\s.,'()+-]\D*[23]?)?)"
)
_BOUND = re.compile(r"[<>~\u2264\u2265\uff1c\uff1e]")
_SECONDS_A_DAY = 86_400


class Advice(NamedTuple):
    text: str
    fixes: Sequence[Fix] = ()


def for_amounts(reading: PartyReading, name: str, cells: Cells) -> Advice:
    """Offer to remove the one unit that all cells have, or say why no line would be right."""
    words = [cells.words[code] for code in cells.used_words()[0]]
    by_hand = f"Convert them in {reading.key('query')}, or list marks in {reading.key('missing')}."
    if bounds := list(filter(_BOUND.search, words)):
        return Advice(f"{listing(bounds[:1])} is a bound, and no number. {by_hand}")
    units = {word: _unit(word) for word in words}
    ((unit, _),) = Counter(units.values()).most_common(1)
    others = [word for word in words if units[word] != unit]
    others += map(spell, cells.numbers[~np.isnan(cells.numbers)][:1])
    if others:
        usual = next(word for word in words if units[word] == unit)
        return Advice(f"{listing([usual])} and {listing(others[:1])} differ in theirs. {by_hand}")

    before, after = map(re.escape, unit)
    steps = [(rf"^([-+(]?){before} *", r"\1")] if before else []
    steps += [(f"{after}$", "")] if after else []
    bare = pa.array(words)
    expression = quoted(name)
    for pattern, kept in steps:  # Arrow and DuckDB have the same engine for these patterns.
        bare = pc.replace_substring_regex(bare, pattern, kept, max_replacements=1)
        expression = f"regexp_replace({expression}, {literal(pattern)}, {literal(kept)})"
    read = with_other_spellings(classify({"": bare}, reading.decimal)[""])
    is_unread = np.isnan(read.numbers)
    if is_unread.any():
        odd = words[int(is_unread.argmax())]
        return Advice(f"{listing([odd])} is no number without its unit either. {by_hand}")
    line = _recoded(reading, name, expression)
    return Advice(f"If that is the job's unit, remove it with {line.text}.", line.fixes)


def for_dates(reading: PartyReading, name: str, example: str) -> Advice:
    """Say how to use a column that looks like dates, and that `data.dates` does not list."""
    listed = Fix("data.dates", [name])
    use = (
        "to data.dates to use them as numbers of days, or work out a span such as an age in "
        f"{reading.key('query')}."
    )
    if dates.has_known_form(example):
        return Advice(f"Add it {use}", [listed])
    form = _for_other_form(reading, name)
    return Advice(f"{listing([example])} {form.text} Then add it {use}", [*form.fixes, listed])


def for_no_date(reading: PartyReading, name: str, word: str, error: dates.NoDate) -> Advice:
    """Say what is wrong with a cell in a column of dates. The text follows the cell's name."""
    if isinstance(error, dates.OrderUnknown):
        order = Fix(reading.key("date_order"), FILL_IN)
        text = f'Set {order.key} to "dmy" if the day comes first, and otherwise to "mdy".'
        return Advice(f"can be read as two dates. {text}", [order])
    if is_number(word):
        line = _recoded(reading, name, f"{FILL_IN} + to_seconds({quoted(name)} * {_SECONDS_A_DAY})")
        return Advice(
            f"is a number, and no date. If the column counts days, convert it with {line.text}. "
            f"For {FILL_IN}, write the day that it counts from: date '1899-12-30' for a "
            "spreadsheet, or date '1960-01-01' for SAS and Stata. If the cell marks a missing "
            f"date, list it in {reading.key('missing')}.",
            line.fixes,
        )
    if dates.looks_like_one(word) and not dates.has_known_form(word):
        return _for_other_form(reading, name)
    return Advice(
        "is no date with a year of four digits, in the order that the others have. Correct it, or "
        f"list it in {reading.key('missing')}."
    )


def _for_other_form(reading: PartyReading, name: str) -> Advice:
    line = _recoded(reading, name, f"strptime({quoted(name)}, {FILL_IN})")
    return Advice(
        f"is in a form that must be spelled out, as a year of two digits is. Read it with "
        f"{line.text}. For {FILL_IN}, write the form, such as '%d.%m.%y' or '%m/%d/%y'. %y takes "
        "69 to 99 for the 1900s, and the rest for the 2000s.",
        line.fixes,
    )


def _recoded(reading: PartyReading, name: str, expression: str) -> Advice:
    """Give the line that recodes a column. One that a query reads must be recoded inside that."""
    if reading.is_before_query:
        return Advice(f"{expression} in {reading.key('query')}")
    fix = reading.recoding(name, expression)
    return Advice(str(fix), [fix])


def _unit(word: str) -> tuple[str, str]:
    """Give what stands before a word's number, and what stands after it."""
    found = _AROUND_A_NUMBER.fullmatch(word)
    return (found["before"].strip(), found["after"]) if found else (word, "")
