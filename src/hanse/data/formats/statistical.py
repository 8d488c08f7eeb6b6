"""Reading the files of SPSS, Stata and SAS, with their value labels and their missing codes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hanse.core import extras
from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.doubts import codes
from hanse.data.formats import frames
from hanse.data.reading import PartyReading
from hanse.data.sheet import Sheet

_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
SUFFIXES = tuple(_READERS)

_NO_ANSWER = re.compile(
    r"(?i)refus|missing|unknown|don.?t know|do not know|no answer|not (known|asked|applicable)"
    r"|\An/?a\Z|\Adk\Z|verweigert|keine angabe|wei(ß|ss) nicht|ne sait pas|no (sabe|contesta)"
)


def read(path: Path, reading: PartyReading) -> Sheet:
    """Read a table. Whatever the file declares to be missing, such as Stata's `.a`, is missing."""
    extras.require("pyreadstat", "statistical", f"Reading {path.name}")
    import pyreadstat

    reader: Callable[..., tuple[dict[str, list[Any]], Any]]
    reader = partial(getattr(pyreadstat, _READERS[path.suffix.lower()]), output_format="dict")
    if reading.options.encoding and path.suffix.lower() != ".por":
        reader = partial(reader, encoding=reading.options.encoding)
    try:
        _, outline = reader(path, metadataonly=True)
        limits.check_shape(path, outline.number_rows or 0, outline.number_columns)
        columns, details = reader(path)
        labels = details.variable_value_labels
        if (catalogue := path.with_suffix(".sas7bcat")).exists():
            formats = pyreadstat.read_sas7bcat(catalogue, output_format="dict")[1].value_labels
            labels = {name: formats.get(one, {}) for name, one in details.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read: {error}. If the file is whole, set {reading.key('encoding')}."
        ) from None
    ids = set(map(name_key, reading.id_columns))
    cells = {}
    labelled_codes = {}
    for name, values in columns.items():
        own = {} if name_key(name) in ids else labels.get(name, {})
        # NaN is the one value that differs from itself.
        known = [None if value != value or value == "" else value for value in values]
        if _names_every_answer(own, is_text=any(isinstance(value, str) for value in known)):
            known = [own.get(value, value) for value in known]
        else:
            labelled_codes[name] = _no_answers(own)
        cells[name] = frames.from_values(known)
    return replace(frames.from_arrow(str(path), pa.table(cells)), labelled_codes=labelled_codes)


def _names_every_answer(labels: Mapping[Any, str], is_text: bool) -> bool:
    """Say whether labels name a column's categories, and not only some points of a scale.

    This follows from the labels alone, so that a file of a few rows reads as a large one does.
    """
    if is_text:
        return bool(labels)
    numbers = [code for code in labels if not isinstance(code, str)]
    no_answers = {*_no_answers(labels), *codes.likely(np.array(numbers, float))}
    answers = sorted(set(numbers) - no_answers)
    # In a run of codes with no gap, such as 1 "granted" and 2 "refused", each is an answer.
    is_run = len(numbers) > 1 and min(numbers) >= 0 and np.ptp(numbers) == len(numbers) - 1
    if (is_run and answers) or any(later - earlier == 1 for earlier, later in pairwise(answers)):
        return True
    are_ends = len(answers) <= 2
    are_ends_and_middle = len(answers) == 3 and answers[0] <= 1
    return not (are_ends or are_ends_and_middle)


def _no_answers(labels: Mapping[Any, str]) -> Sequence[float]:
    """Give the codes that stand for no answer, by their labels or by being negative.

    A negative code is an answer if its opposite has a label too, as on a scale from -3 to 3.
    """
    return [
        code
        for code, label in labels.items()
        if not isinstance(code, str)
        and (_NO_ANSWER.search(label) or (code < 0 and -code not in labels))
    ]
