"""What a query does to the cells that it reads, and the slips in one that are caught."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import hanse
from hanse.core.errors import InputError
from hanse.data.reading import Reading
from hanse.preparation import columns
from hanse.preparation.settings import Data
from tests.data.test_exports import read, values
from tests.support import CLEAR, clinics, job

AGES = "years,sex\n999,F\n" + "".join(f"{age},{'FM'[age % 2]}\n" for age in range(30, 60))


def features(table, query, data=None, **options):
    return columns.features(data or Data(), read(table, query=query, **options))


@pytest.mark.parametrize(
    "query",
    [
        "select cust as id from data",
        "select * rename (cust as id) from data",
        "select cust::varchar as id from data",
        "select c as id from (select cust as c from data) order by id",
        "select cust as id, sum(n) as n from data group by cust",
        "select any_value(cust) as id from data group by n",
    ],
)
def test_an_id_stays_as_it_is_written(query):
    written = ["1.10", "1.1", "12E3", "+4917", "999"]
    table = "cust,n\n" + "".join(f"{one},{at}\n" for at, one in enumerate(written))
    assert sorted(read(table, query=query, missing=(999,)).ids) == sorted(written)


def test_a_column_that_is_only_selected_stays_as_it_is_written():
    table = "a,b\n1.10,10\n1.1,9\n"
    assert read(table, Reading(text="t"), query="select a as t from data").texts[0] == "1.10"
    for query in (
        "select b from data order by 1",
        "select c as b from (select b as c from data) order by c",
        "select c * 1 as b from (select b as c from data) order by c + 0",
    ):
        assert read(table, query=query).numbers("b").tolist() == [9, 10]


@pytest.mark.parametrize(
    "query",
    [
        "select years * 2.54 as age from data",
        "select y / 12 as age from (select years as y from data)",
        "select sex from data where years > 40",
    ],
)
def test_a_code_is_found_behind_a_query(query):
    with pytest.raises(InputError, match=r'has 999 in 1 of.*missing = \{ "years" = \[999\] \}'):
        features(AGES, query)
    assert features(AGES, query, missing={"years": (999,)})


def test_a_code_that_a_query_deals_with_or_the_job_vouches_for_passes():
    assert features(AGES, "select a.sex from data as a join data as b using (years)")
    assert features(AGES, "select nullif(years, 999) * 2 as age from data")
    assert features(AGES, "select years * 2 as age from data where years < 120")
    assert features(AGES, "select years * 2 as age from data", Data(as_given=("age",)))
    assert features(AGES, "select years * 2 as age, sex from data", Data(ignore=("age",)))


def test_an_open_end_is_found_in_a_span_and_passes_in_a_filter():
    table = "came,went,n\n2024-01-01,2024-01-05,1\n2024-01-02,9999-12-31,2\n"
    span = "select went - came as days from data"
    with pytest.raises(InputError, match="'went' has 9999-12-31 in 1 of"):
        features(table, span)
    rows = read(table, query=span, missing=("9999-12-31",))
    np.testing.assert_array_equal(rows.numbers("days"), [4, np.nan])
    assert features(table, "select n from data where went > '2024-06-01'")


def test_a_recode_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match=r"looks for 'f' in column 'sex'.* only 'F'"):
        read(AGES, query="select if(sex = 'f', 'female', 'male') as sex from data")
    nothing = "select case sex when 'w' then 'female' end as sex from data"
    with pytest.raises(InputError, match=r"leaves column 'sex' empty.*has 'F', 'M'"):
        features(AGES, nothing)
    rows = read(AGES, query="select sex from data where sex in ('f', 'F') and lower(sex) = 'f'")
    assert set(values(rows, "sex")) == {"F"}


def test_an_interval_is_days_and_a_duration_reads_as_it_does_with_no_query():
    table = "came,went\n2024-01-01 10:00,2024-01-03 22:00\n"
    assert read(table, query="select went - came as days from data").numbers("days") == [2.5]
    frame = pa.table({"wait": [timedelta(minutes=2)]})
    assert read(frame, query="from data").numbers("wait") == read(frame).numbers("wait") == [120]


@pytest.mark.parametrize(
    "query",
    ["from data where lab > '50'", "select max(lab) from data", "select lab * 2 as lab from data"],
)
def test_a_stray_word_does_not_turn_numbers_into_text(query):
    with pytest.raises(InputError, match="line 3: '<5' is not a number"):
        read("lab\n7\n<5\n100\n", query=query)


def test_a_query_may_mend_a_stray_word_itself():
    mended = "from (select try_cast(lab as double) as lab from data) where lab > '50'"
    assert read("lab\n7\n<5\n100\n", query=mended).numbers("lab").tolist() == [100]
    assert len(read("lab\n7\n<5\n100\n", query="from data where lab::varchar > '2'")) == 2


def test_arithmetic_takes_numbers_however_they_are_stored():
    double = "select v * 2 as v from data"
    with closing(sqlite3.connect("t.db")) as session:
        session.executescript("create table t (v real); insert into t values (1.5), ('');")
    np.testing.assert_array_equal(read("t.db", query=double).numbers("v"), [3, np.nan])
    assert read("v\n01\n12\n", query=double).numbers("v").tolist() == [2, 24]
    frame = pa.table({"v": ["4"], "half": np.ones(1, np.float16)})
    assert read(frame, query=double).numbers("v") == [8]


def test_a_failure_is_told_without_a_list_of_functions():
    with pytest.raises(InputError, match="query failed") as refusal:
        read("v\n1\n", query="select year(v) from data")
    assert "Candidate" not in str(refusal.value)


def test_a_query_at_prediction_and_serving():
    clean = clinics()
    own = clean["a"].assign(dose=clean["a"].dose * 8, ill=(clean["a"].sick == "yes") * 1)
    own = own.drop(columns="sick")
    query = "select age, dose / 8 as dose, ward, if(ill = 1, 'yes', 'no') as sick from data"
    local = {"parties": {"a": {"query": query}}}
    run = hanse.run(job(), data=clean | {"a": own}, local=local, overrides=CLEAR, quiet=True)
    expected = run.predict(clean["a"])["probability"]
    for sql in (query, query.replace("ill = 1", "ill = 'ja'"), query.replace("ill", "ill * 1")):
        later = {"parties": {"a": {"query": sql}}}
        answers = hanse.predict(run.folder, {"a": own.drop(columns="ill")}, local=later)
        assert np.array_equal(answers["probability"], expected)
    with pytest.raises(InputError, match="dose"):
        hanse.predict(run.folder, {"a": own.drop(columns="dose")}, local=local)
    with (
        pytest.raises(InputError, match="query cannot be applied to requests"),
        hanse.serve(run.folder, port=0, local=local),
    ):
        pass
