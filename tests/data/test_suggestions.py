"""The lines that `hanse check` offers are right when they are pasted, or fail until filled in."""

import tomllib
from datetime import date

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse import InputError
from hanse.data import dates
from hanse.data.reading import Reading
from hanse.preparation import inspection
from tests.data.test_exports import read, values
from tests.support import CLEAR, clinics, job, simulate


def suggested(frame, data=None, **own):
    """Give the text of a check, and its lines for the job and for the party."""
    table = job(parties={name: {} for name in "abc"})
    table["data"] = table["data"] | (data or {})
    labelled = frame.assign(sick=np.resize(["yes", "no"], len(frame)))
    text = str(hanse.check(table, party="a", data=labelled, local={"parties": {"a": own}}))
    lines = tomllib.loads(text.partition("add them:")[2])
    return text, lines.get("data", {}), lines.get("parties", {}).get("a", {})


@pytest.mark.parametrize(
    "amounts",
    [
        {"-$2.50": -2.5, "$3.50": 3.5, "($4.50)": -4.5, "$1,200.50": 1200.5},
        {"1 100,50 €": 1100.5, "2,25 €": 2.25, "-3,00 €": -3},
        {"CHF 1'100.50": 1100.5, "CHF 2.25": 2.25, "CHF -3": -3},
        {".2 mg": 0.2, "1 mg": 1, "2.5mg": 2.5},
        {"\uff15\uff10元": 50, "\uff16元": 6, "7元": 7},
        {"12 m2": 12, "3 m2": 3, "4.5 m2": 4.5},
    ],
    ids=lambda amounts: next(iter(amounts)),
)
def test_a_line_removes_a_unit_and_nothing_else(amounts):
    frame = pd.DataFrame({"v": list(amounts)})
    _, _, own = suggested(frame)
    assert read(frame, **own).numbers("v").tolist() == list(amounts.values())
    with pytest.raises(InputError, match="'9 lb' is not a number"):
        read(pd.DataFrame({"v": [*amounts, "9 lb"]}), **own).numbers("v")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["120 lb", "51 kg", "60 kg"], "'51 kg' and '120 lb' differ"),
        (["5.00 CR", "7.00 DR", "9.00 CR"], "differ"),
        (["12.5万", "3万", "8万", "9000"], "and '9000' differ"),
        (["<5", "<2", "<9"], "is a bound"),
    ],
)
def test_no_line_is_offered_for_several_units(cells, cause):
    text, data, own = suggested(pd.DataFrame({"v": cells}))
    assert cause in text
    assert data == own == {}


def test_lines_keep_what_is_set_already():
    frame = pd.DataFrame({"age": [999, 999, "k.A.", *range(30, 57)]})
    frame = frame.assign(name=[f"Ann {n}x" for n in range(30)], old="x", seen="2024-01-31")
    frame = frame.assign(kg=[f"{n} kg" for n in range(30)], cm=[f"{n} cm" for n in range(30)])
    frame = frame.assign(fee=range(970, 1000), born="1970-01-01")
    before = {"ignore": ["old"], "dates": ["born"]}
    query = "select * from data where fee > 970; -- The first is a test."
    _, data, own = suggested(frame, before, missing=["k.A."], query=query)
    assert data == {"ignore": ["old", "name"], "dates": ["born", "seen"]}
    assert own["missing"] == {"*": ["k.A."], "age": [999]}
    assert "The job can use this data" in suggested(frame, data, **own)[0]
    rows = read(frame, **own)
    assert rows.numbers("kg").tolist() == rows.numbers("cm").tolist() == list(range(1, 30))
    assert rows.numbers("fee")[-1] == 999


def test_the_order_of_day_and_month_is_left_to_fill_in():
    frame = pd.DataFrame({"v": ["01/02/2024", "03/04/2024"]})
    _, _, own = suggested(frame, {"dates": ["v"]})
    with pytest.raises(InputError, match="date_order cannot be 'FILL_IN'"):
        suggested(frame, {"dates": ["v"]}, **own)


@pytest.mark.parametrize(
    ("cells", "data", "filled"),
    [
        (["01.03.24", "02.03.24"], {}, "'%d.%m.%y'"),
        (["01.03.24", "02.03.24"], {"dates": ["v"]}, "'%d.%m.%y'"),
        (["45352", "45353"], {"dates": ["v"]}, "date '1899-12-30'"),
    ],
)
def test_a_line_for_dates_in_another_form(cells, data, filled):
    frame = pd.DataFrame({"v": cells})
    text, more, own = suggested(frame, data)
    assert filled in text
    with pytest.raises(InputError, match="still has FILL_IN"):
        read(frame, **own)
    rows = read(frame, Reading(**data | more), query=own["query"].replace("FILL_IN", filled))
    assert rows.numbers("v")[0] == dates.day_number(date(2024, 3, 1))


def test_a_date_that_stands_for_no_date_gets_a_line():
    frame = pd.DataFrame({"v": np.array(["2024-01-31", "9999-12-31"], "datetime64[s]")})
    _, _, own = suggested(frame, {"dates": ["v"]})
    assert np.isnan(read(frame, Reading(dates=["v"]), **own).numbers("v")).tolist() == [False, True]


def test_a_factor_is_left_to_fill_in():
    data = clinics(rows=100)
    data["b"]["age"] *= 12
    with pytest.raises(InputError, match=r'age\\"::double \* FILL_IN as'):
        simulate(data, CLEAR)


def test_a_line_for_spellings_has_each_as_it_is_written():
    frame = pd.DataFrame({"sex": ["F", "M", "f", None]})
    rows = read(frame)
    (fix,) = inspection.other_spellings(rows, "sex", rows.categories("sex")[1], "", []).fixes
    query = fix.value
    for value in ("'female'", "'male'", "'female'"):
        query = query.replace("FILL_IN", value, 1)
    assert values(read(frame, query=query), "sex") == ["female", "male", "female", None]
