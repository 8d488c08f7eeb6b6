"""`hanse check`, and a party that disagrees with the others."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse import InputError
from hanse.cli.commands import app
from hanse.data.doubts import codes
from tests.serving.support import asked, same, served
from tests.support import CLEAR, ROOT, clinics, job, needs_shared_data, patients, simulate

RANDOM = np.random.default_rng(0)
ONE_ROUND = CLEAR | {"training.rounds": 1}
SWARM = job(kind="swarm")


def with_column(others, own, parties=3):
    """Give clinics with a column `x`, which `own` draws at b and `others` elsewhere."""
    data = clinics(parties, rows=100)
    return {n: rows.assign(x=(own if n == "b" else others)(len(rows))) for n, rows in data.items()}


def normal(mean, deviation):
    return lambda rows: RANDOM.normal(mean, deviation, rows)


def lognormal(scale, sigma):
    return lambda rows: scale * RANDOM.lognormal(0, sigma, rows)


def one_of(*values):
    return lambda rows: RANDOM.choice(values, rows)


OTHER_UNITS = {
    "metres": (normal(170, 10), normal(1.7, 0.1)),
    "centimetres": (normal(1.7, 0.1), normal(170, 10)),
    "inches": (normal(170, 10), normal(67, 4)),
    "pounds": (normal(75, 12), normal(165, 26)),
    "fahrenheit": (normal(37, 0.7), normal(98.6, 1.3)),
    "mmol": (normal(110, 35), normal(6.1, 1.9)),
    "thousands": (lognormal(40_000, 0.8), lognormal(40, 0.8)),
    "cents": (lognormal(400, 0.8), lognormal(40_000, 0.8)),
    "centred": (normal(0, 1), normal(0, 1000)),
    "spellings": (one_of("male", "female"), one_of("M", "F")),
}
REAL_DIFFERENCES = {
    "all zero": (normal(240, 50), np.zeros),
    "children": (normal(60, 15), lambda rows: RANDOM.uniform(0, 12, rows)),
    "years": (normal(2022, 1), normal(2005, 1)),
    "long tails": (lognormal(100, 2.5), lognormal(100, 2.5)),
    "richer": (lognormal(30_000, 0.6), lognormal(120_000, 0.6)),
    "a category of its own": (one_of("male", "female"), one_of("male", "female", "diverse")),
    "oldest": (normal(48, 22), normal(80, 5)),
    "ratings": (one_of("A", "B", "AA", "BB"), one_of("A", "B")),
    "one region": (one_of("north", "east"), one_of("south")),
}


@pytest.mark.parametrize("case", OTHER_UNITS)
def test_the_odd_party_stops_and_names_the_column(case):
    data = with_column(*OTHER_UNITS[case])
    with pytest.raises(InputError, match=r"^the data of b: column 'x'.*parties\.b\.query"):
        simulate(data, ONE_ROUND, out="run")
    assert not list(Path("run").glob("*/model.safetensors"))


@pytest.mark.parametrize("case", REAL_DIFFERENCES)
def test_a_real_difference_passes(case):
    assert simulate(with_column(*REAL_DIFFERENCES[case]), ONE_ROUND)[0]["status"] == "finished"


def test_two_odd_parties_of_five_are_found_too():
    data = with_column(*OTHER_UNITS["metres"], parties=5)
    data["d"]["x"] /= 100
    with pytest.raises(InputError, match=r"the data of [bd]: column 'x'"):
        simulate(data, ONE_ROUND)


@pytest.mark.parametrize("case", ["fahrenheit", "inches", "pounds", "spellings"])
def test_two_parties_against_two(case):
    usual, other = OTHER_UNITS[case]
    data = {
        name: rows.assign(weight=(usual if name in "ab" else other)(len(rows)))
        for name, rows in clinics(4, rows=100).items()
    }
    with pytest.raises(InputError, match=r"column 'weight'.*query"):
        simulate(data, ONE_ROUND)


def test_the_job_can_vouch_for_a_column_and_dealt_rows_are_never_doubted():
    data = with_column(*OTHER_UNITS["metres"])
    data["a"].loc[:5, "x"] = -999
    assert simulate(data, ONE_ROUND | {"data.as_given": ["x"]})[0]["status"] == "finished"
    pooled = pd.concat(data.values(), keys=data, names=["site"]).reset_index("site")
    split = {"simulate.split": {"kind": "column", "column": "site"}}
    assert simulate(pooled, ONE_ROUND | split)[0]["status"] == "finished"


@pytest.mark.parametrize("table", [job(), SWARM], ids=["horizontal", "swarm"])
def test_classes_under_other_names(table):
    data = with_column(one_of("low", "medium", "high"), one_of("L", "M", "H"))
    keys = ONE_ROUND | {"data.label": "x", "data.task": "multiclass"}
    with pytest.raises(InputError, match="of b: column 'x' has 'H', 'L', 'M', and the other"):
        simulate(data, keys, table)
    own_digits = with_column(one_of(*range(5)), one_of(8, 9))
    assert simulate(own_digits, keys, table)[0]["status"] == "finished"


def test_under_privacy_a_party_is_warned_and_does_not_stop():
    keys = ONE_ROUND | {"privacy": {"epsilon": 8, "scales": "exact"}}
    summary, _ = simulate(with_column(*OTHER_UNITS["metres"]), keys)
    assert "the data of b: 'x' differs from the other parties'." in summary["warnings"]


@pytest.mark.parametrize(
    ("others", "code", "is_found"),
    [
        (np.linspace(18, 90, 50), 999, True),
        (np.arange(50) % 5 + 1, 99, True),
        (np.linspace(0, 200_000, 50), -999, True),
        (np.linspace(15, 45, 50), np.float32(999.9), True),
        (np.linspace(18, 90, 50), 99, False),
        (np.linspace(-2000, 9000, 50), -999, False),
        (np.linspace(1, 800, 50), -1, False),
        (np.array([0, 49, 79] * 9), 999, False),
        (np.arange(-12, 30), -9, False),
        (np.array([0] * 47 + [2174, 5178, 7688]), 99999, False),
    ],
)
def test_codes_are_found_only_beyond_doubt(others, code, is_found):
    assert codes.among(np.array([*others, code, code], float)) == ([code] if is_found else [])


def test_codes_that_hide_each_other_or_fill_a_column():
    assert codes.among(np.array([*range(25, 80), -1, -1, -9, -9], float)) == [-9, -1]
    assert codes.among(np.full(30, -999.0)) == [-999]
    assert codes.among(np.array([*range(9), -1, -1, -2, -2], float)) == []


@needs_shared_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "label"), [("bank_marketing/bank-full.csv.gz", "y"), ("wine_quality/*red*", None)]
)
def test_public_data_passes_untouched_in_parts_of_any_size(file, label):
    rows = pd.read_csv(min((ROOT.parent / "shared/data").glob(file)), sep=";")
    ends = [40, 200, len(rows) // 2, len(rows)]
    data = {f"p{end}": rows[start:end] for start, end in zip([0, *ends], ends, strict=False)}
    keys = {"data": {"label": label} if label else {"label": "quality", "task": "regression"}}
    assert simulate(data, ONE_ROUND | keys)[0]["status"] == "finished"


def test_declared_values_that_differ_in_case_stay_apart_and_a_merge_is_told():
    data = with_column(*[one_of("AA", "Aa", "aa")] * 2)
    data = {name: rows.assign(sick=rows.x == "Aa") for name, rows in data.items()}
    merged, _ = simulate(data, CLEAR)
    assert "differ only in letter case" in " ".join(merged["warnings"])
    apart, _ = simulate(data, CLEAR | {"data.categories.x": ["AA", "Aa", "aa"]})
    assert merged["metrics"]["auc"] < 0.7 < 0.95 < apart["metrics"]["auc"]


def test_row_numbers_are_left_out_unless_asked_for():
    data = {name: rows.assign(rownames=rows.index) for name, rows in clinics().items()}
    statistics = job(model=None, training=None)
    assert "rownames" not in simulate(data, table=statistics)[0]["statistics"]
    assert "rownames" in simulate(data, {"data.as_given": True}, statistics)[0]["statistics"]


def test_check_lists_every_problem_with_lines_that_mend_them(capsys):
    rows = patients(60).astype({"age": object})
    rows = rows.assign(note=[f"remark {n}x" for n in range(60)], seen="2024-01-31")
    rows = rows.assign(cost=rows.dose.astype(str) + " kg", fee="$" + rows.dose.astype(str))
    rows.loc[:3, "dose"] = -999
    rows.loc[5, "age"] = "\\N"
    rows.to_csv("a.csv", index=False)
    Path("job.toml").write_text(
        'kind = "horizontal"\n[model]\n[parties]\n'
        + "".join(f'{name} = {{ data = "{name}.csv" }}\n' for name in "abc")
        + '[data]\nlabel = "sick"\n'
    )
    with pytest.raises(InputError, match="Problems: 6"):
        app(["check", "job.toml", "--as", "a"], standalone_mode=False)
    printed = capsys.readouterr().out
    assert printed.count("Problem: a.csv") == 6

    lines = tomllib.loads(printed[printed.index("# In the job") :])
    keys = {f"data.{key}": value for key, value in lines.pop("data").items()}
    mended = hanse.check("job.toml", overrides=keys, local=lines)
    assert mended.problems == []
    shown = " ".join(str(mended).split())
    assert "dose numbers 4 " in shown
    assert "seen dates 0 2024-01-31 to 2024-01-31" in shown
    assert "note left out" in shown
    with pytest.raises(InputError, match="There are 6 problems"):
        hanse.run(job(), data=dict.fromkeys("abc", "a.csv"))


def test_check_goes_on_past_a_column_that_is_lacking():
    rows = patients(30).rename(columns={"sick": "ill"}).assign(seen="2024-01-31")
    found = hanse.check(job(parties={name: {} for name in "abc"}), party="b", data=rows)
    assert "parties.b.rename" in found.problems[0]
    assert "holds dates" in found.problems[1]


def test_dates_as_numbers_and_to_split_by_and_a_key_of_two_columns():
    def dated(rows, site):
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index * 3, "D")
        return rows.assign(seen=days.strftime("%d/%m/%Y"), site=site, number=rows.index)

    data = {name: dated(rows, name) for name, rows in clinics().items()}
    keys = {
        "data.test_from": {"column": "seen", "date": "2024-05-01"},
        "data.id": ["site", "number"],
    }
    summary, folder = simulate(data, CLEAR | keys)
    assert summary["scored_on"] == {"rows": (60 - 41) + (70 - 41) + (80 - 41), "set": "test"}
    answers = hanse.predict(folder, data["a"].drop(columns="seen"))
    assert list(answers)[:2] == ["site", "number"]
    assert answers["number"].tolist() == list(map(str, range(60)))

    _, folder = simulate(data, CLEAR | keys | {"data.dates": ["seen"]})
    iso = data["a"].assign(seen=pd.to_datetime(data["a"].seen, dayfirst=True).astype(str))
    with served(folder) as client:
        same(asked(client, iso), hanse.predict(folder, data["a"]))
        assert client.post("/predict", json=iso.iloc[0].to_dict() | {"seen": "1/2/2024"}).is_error
