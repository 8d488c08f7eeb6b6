"""These sentences tell `hanse explain` which columns a job uses.

A privacy officer may have the job and none of the data. So the columns are named for each table
that is at hand, and otherwise the job's rule for them is stated.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from hanse.core.errors import InputError, listing
from hanse.core.words import name_key
from hanse.data import sources
from hanse.data.exports import Export
from hanse.data.reading import Reading
from hanse.kind import Inputs, Party
from hanse.preparation.settings import Data

_MOST_NAMED = 60
_UNLESS = "A column of names, or of other rare text, is left out."


def tables(parties: Mapping[str, Party], inputs: Inputs) -> dict[str, Export | None]:
    """Give each party's table, or None where none is given."""
    return {name: inputs.training_rows(name, files) for name, files in parties.items()}


def in_common(
    data: Data, reading: Reading, given: Mapping[str, sources.Source], left_out: Collection[str]
) -> list[str]:
    """Name the columns for parties with the same columns, of which those that all have are used."""
    if reading.image or reading.finds_images:
        used = "its image" if reading.image else "its image or its text"
        return [f"Used: of each row, only {used}.", *_roles(data, replace(reading, text=None))]
    found = [_names(reading, source, left_out) for source in given.values()]
    at_hand = [names for names in found if names is not None]
    if not at_hand:
        return [
            "Used: every column that all parties have, but those below.",
            *_roles(data, reading),
        ]
    everywhere = set.intersection(*({name_key(name) for name in names} for names in at_hand))
    common = [name for name in at_hand[0] if name_key(name) in everywhere]
    proviso = "" if len(at_hand) == len(found) else ", if the other parties have them too"
    return [
        f"Used: {listing(common, _MOST_NAMED) or 'no column'}{proviso}. {_UNLESS}",
        *_roles(data, reading),
    ]


def of_each(data: Data, reading: Reading, given: Mapping[str, sources.Source]) -> list[str]:
    """Name the columns for parties that each bring columns of their own."""
    lines = []
    for party, source in given.items():
        names = _names(reading, source, data.left_out)
        used = "every column but those below" if names is None else listing(names, _MOST_NAMED)
        lines.append(f"Used at {party}: {used or 'no column'}.")
    return [*lines, *_roles(data, reading)]


def _names(reading: Reading, source: sources.Source, left_out: Collection[str]) -> list[str] | None:
    """List a table's features, or give None if it cannot be read here. A run reports why not."""
    if source is None:
        return None
    try:
        rows, _ = sources.read(source, replace(reading, needs=()), "explain")
    except InputError:
        return None
    if rows.images is not None:
        return ["the images' pixels"]
    return list(rows.without([*left_out, reading.label or ""]).names.values())


def _roles(data: Data, reading: Reading) -> list[str]:
    roles = {
        "The label": [reading.label] if reading.label else [],
        "The text": [reading.text] if reading.text else [],
        "The id, which is no feature": data.id_columns,
        "The rows' weight": [data.weight] if data.weight else [],
        "Ignored": data.ignore,
    }
    return [f"{role}: {listing(names, _MOST_NAMED)}." for role, names in roles.items() if names]
