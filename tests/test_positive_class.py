import httpx
import pytest

import hanse
from hanse import InputError
from hanse.reporting import terminal
from tests.support import CLEAR, clinics, job, lenders, linear, sheet, simulate

WORDS = {"yes": "坏", "no": "好"}
SCORECARD = linear() | {"model": {"kind": "scorecard"}}


def graded(words):
    data = lenders(600)
    return data | {"bank": data["bank"].assign(late=data["bank"].late.map(words))}


def test_a_scorecard_asks_which_class_is_the_risk_and_gives_that_fewer_points(capsys):
    data = graded(WORDS)
    with pytest.raises(InputError, match=r"which of '坏', '好' is the risk\. Set data\.positive"):
        simulate(data, CLEAR, SCORECARD)
    summary, folder = simulate(data, CLEAR | {"data.positive": "坏"}, SCORECARD)
    points, bad = hanse.predict(folder, data)["points"], data["bank"].late == "坏"
    assert points[bad].mean() < points[~bad].mean() - 20

    said = "The positive class of 'late' is '坏'."
    assert said in capsys.readouterr().err
    assert said in terminal.as_text(terminal.outcome(summary))
    assert hanse.report(folder).read_text("utf-8").count(said.replace("'", "&#39;")) == 2
    for name in ("scorecard", "bins"):
        assert set(sheet(folder, "bank", name).positive_class) == {"坏"}
    assert "坏" not in (folder / "bureau/events.jsonl").read_text("utf-8")


@pytest.mark.parametrize(("yes", "no"), [("YES", "No"), (True, False), (1.0, 0.0)])
def test_a_scorecard_does_not_ask_where_it_is_evident(yes, no):
    summary, _ = simulate(graded({"yes": yes, "no": no}), CLEAR, SCORECARD)
    assert summary["positive"]["value"].lower() in ("yes", "true", "1")


@pytest.mark.parametrize(
    ("table", "parties"),
    [
        (job(), 3),
        (job(kind="swarm"), 3),
        ({"kind": "transfer", "data": {"source": "a"}, "method": {"kind": "parameters"}}, 2),
    ],
    ids=["horizontal", "swarm", "transfer"],
)
def test_a_run_its_predictions_and_its_server_name_the_positive_class(table, parties, capsys):
    data = {n: rows.assign(sick=rows.sick.map(WORDS)) for n, rows in clinics(parties).items()}
    summary, folder = simulate(data, CLEAR | {"data.label": "sick"}, table)
    assert summary["positive"] == {"label": "sick", "value": "好"}
    probability = hanse.predict(folder, data["b"])["probability"]
    assert probability[data["b"].sick == "好"].mean() > 0.5
    said = "The positive class of 'sick' is '好'."
    assert said in capsys.readouterr().err
    with hanse.serve(folder, port=0) as server:
        assert said in httpx.get(f"{server.url}/openapi.json", trust_env=False).text
