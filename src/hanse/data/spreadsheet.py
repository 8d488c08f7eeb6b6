"""Writing columns as CSV that a spreadsheet will not run as formulas."""

import csv
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import TextIO

from hanse.core.arrays import Array

_FORMULA = re.compile(r"(?![+-][\d.]+\Z)[=+\-@\t\r].", re.DOTALL)


def write(columns: Mapping[str, Array], file: TextIO) -> None:
    """Write the columns under their names, with a quote before text that looks like a formula."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(
        zip(*(map(_cell, values.tolist()) for values in columns.values()), strict=True)
    )


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.9g}"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value
