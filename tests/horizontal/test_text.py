import gzip
import json
from functools import cache
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import hanse
from hanse.models.pytorch.language import Lstm
from tests.support import CLEAR, Transcript, share, simulate, under, weights
from tests.texts import WORDS, authors, keyboard, sentences

SHORT = {"training.rounds": 2}


def known(folder, party="coordinator"):
    return share(folder, party)["preprocessing"]["words"]


def test_it_learns_the_next_word_and_offers_three():
    summary, folder = simulate(authors(), {"training.rounds": 12}, keyboard())
    assert summary["metrics"]["top_3"] >= summary["metrics"]["accuracy"] > 0.5
    typed = [f"{WORDS[3].upper()},  {WORDS[4]}!", "never seen", WORDS[10]]
    offers = hanse.predict(folder, typed)
    assert list(offers) == ["prediction", "second", "third"]
    assert offers["prediction"][[0, 2]].tolist() == [WORDS[5], WORDS[11]]
    assert all(len({*three} & {*WORDS}) == 3 for three in zip(*offers.values(), strict=True))

    module, words = Lstm(len(WORDS) + 2, 12, 16), known(folder)
    module.load_state_dict(load_file(folder / "a/model.safetensors"))
    logits = module(torch.tensor([[0, 2 + words.index(WORDS[10])]]))[0, -1, 2:]
    assert [words[n] for n in logits.topk(3).indices] == [one[2] for one in offers.values()]

    with hanse.serve(folder, port=0) as server:
        body = json.dumps({"text": typed[0]}).encode()
        asked = Request(f"{server.url}/predict", body, {"Content-Type": "application/json"})
        assert WORDS[5] in urlopen(asked).read().decode()
    assert "Perplexity" in hanse.report(folder).read_text()


@pytest.mark.parametrize(("fewest", "kept"), [(2, {"pair"}), (3, set())])
@pytest.mark.parametrize("keys", [{}, CLEAR])
def test_a_word_that_too_few_use_never_travels(fewest, kept, keys):
    data, sent = authors(), []
    data["a"] += ["xylophone pair"] * 50
    data["b"] += ["pair"] * 9
    keys = keys | {"training.rounds": 1, "text.min_parties": fewest}
    _, folder = simulate(data, keys, keyboard(), tap=lambda *frame: sent.append(bytes(frame[2])))
    assert set(known(folder)) == {*WORDS, *kept}
    limbs = np.frombuffer(b"xylophon", "<u2").astype("<u4").tobytes()
    assert not any(b"xylophone" in frame or limbs in frame for frame in sent)


def test_each_role_receives_exactly_the_messages_that_are_disclosed():
    transcript = Transcript()
    summary, _ = simulate(authors(), SHORT, keyboard(), tap=transcript)
    for view, hub in zip(summary["disclosure"]["views"], (True, False), strict=True):
        received = {fields["type"] for _, to, fields in transcript if (to == "coordinator") == hub}
        disclosed = {message for fact in view["learns"] for message in fact["messages"]}
        assert received <= disclosed <= received | {"BreakOff"}


def test_masks_change_nothing_but_rounding():
    masked, clear = (simulate(authors(), SHORT | keys, keyboard())[1] for keys in ({}, CLEAR))
    np.testing.assert_allclose(weights(masked), weights(clear), atol=1e-4)


def small_model(keys):
    """Give the summary and a member's weights, after two rounds with a declared vocabulary."""
    Path("words.txt").write_text("\n".join(WORDS))
    small = {"text.vocabulary": "words.txt", "model.embedding": 2, "model.hidden": 2}
    summary, folder = simulate(authors(lines=10), SHORT | small | keys, keyboard())
    assert known(folder, "a") == WORDS
    assert set(hanse.predict(folder / "a", ["a line"])["prediction"]) < set(WORDS)
    return summary, weights(folder, "a")


@cache
def first_and_last_weights():
    return small_model(CLEAR | {"training.learning_rate": 1e-12})[1], small_model(CLEAR)[1]


@pytest.mark.parametrize("unit", ["party", "row"])
def test_privacy_adds_fresh_noise_to_a_model_of_text(unit):
    keys = {"privacy": {"epsilon": 8, "unit": unit}}
    (summary, first), (_, second) = small_model(keys), small_model(keys)
    assert summary["epsilon"] == pytest.approx(8, rel=0.02)
    assert (first != second).mean() > 0.99


@pytest.mark.parametrize(
    ("keys", "least", "most"),
    [
        (under("paillier"), 0, 1e-4),
        ({"compression": {"kind": "topk", "fraction": 1}}, 0, 1e-4),
        ({"compression.kind": "topk"}, 0.01, 1),
        (CLEAR | {"compression": {"kind": "quantise", "bits": 16}}, 0, 0.01),
        ({"compression.kind": "quantise"}, 0.01, 1),
        ({"strategy.kind": "fedprox"}, 1e-4, 0.5),
        ({"personal.kind": "layers"}, 0.01, 1),
    ],
)
def test_each_part_of_a_round_moves_a_model_of_text_as_far_as_it_should(keys, least, most):
    """The distance from plain FedAvg's model is a fraction of how far that one has moved."""
    start, plain = first_and_last_weights()
    distance = np.linalg.norm(small_model(keys)[1] - plain) / np.linalg.norm(plain - start)
    assert least <= distance < most


def test_text_gives_the_same_model_however_it_is_saved():
    data = authors(lines=8)
    Path("a.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(data["a"]).upper().encode())
    Path("b.txt.gz").write_bytes(gzip.compress(".\n".join(data["b"]).encode()))
    pd.DataFrame({"When": 1, "Text": data["c"]}).to_csv("c.csv", sep=";", index=False)
    files = {"a": "a.txt", "b": "b.txt.gz", "c": "c.csv"}
    plain, saved = (simulate(one, SHORT | CLEAR, keyboard())[1] for one in (data, files))
    np.testing.assert_array_equal(weights(plain), weights(saved))


def test_a_transcript_is_dealt_out_by_speaker():
    speeches = (f"{'ABC'[n % 3]}:\n" + "\n".join(sentences(5, n)) for n in range(6))
    Path("play.txt").write_text("\n\n".join(speeches))
    table = keyboard(simulate={"split": {"kind": "column", "column": "speaker"}})
    summary, _ = simulate("play.txt", SHORT, table)
    assert [summary["parties"][name]["rows"] for name in "ABC"] == [8, 8, 8]


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (authors() | {"a": ["...", "!"]}, {}, "has no words"),
        ({name: [f"only{name}"] * 5 for name in "abc"}, {}, "No word is used by 2 parties"),
        (authors(), {"text.vocabulary": "absent.txt"}, "Cannot read text.vocabulary"),
        (authors(), {"model": {"kind": "mlp"}}, "next_word"),
    ],
)
def test_what_cannot_work_is_refused(data, keys, message):
    with pytest.raises(hanse.InputError, match=message):
        simulate(data, keys, keyboard())
