from pathlib import Path

import pytest

import hanse
from tests.support import slow
from tests.texts import WORDS, authors, keyboard


def audited(data, attacks, **keys):
    job = keyboard(parties={name: {} for name in data}, data={"task": "next_word"})
    run = hanse.audit(job, data=data, attacks=attacks, overrides=keys, out="audit", quiet=True)
    return run.summary["attacks"], run.folder


def own_message(attack):
    return next(one for one in attack["findings"] if one["seen"] == "one member's own message")


@pytest.mark.slow
def test_a_sentence_is_read_from_an_unprotected_update_and_not_from_a_masked_one():
    Path("words.txt").write_text("\n".join(WORDS))
    places = (21, 27, 14, 27, 19), (29, 11, 24, 16, 13), (25, 12, 28, 18)
    data = {n: [" ".join(WORDS[at] for at in some)] for n, some in zip("abc", places, strict=True)}
    keys = {"text.vocabulary": "words.txt", "training.rounds": 1, "model.hidden": 32}
    attacks, folder = audited(data, ["words", "word_order"], **keys)
    assert own_message(attacks["words"]["unprotected"])["accuracy"] == 1
    read = own_message(attacks["word_order"]["unprotected"])
    assert sorted([one["guess"]["text"]] for one in read["exhibits"]) == sorted(data.values())
    assert not any(own_message(attack)["leak"] for attack in attacks.values())
    assert attacks["words"]["leak"]  # from the sum, which masks do not hide
    assert data["a"][0] in (folder / "report.html").read_text()


@pytest.mark.parametrize("rate", [3, slow(1e-9)])
def test_a_secret_is_found_only_if_the_model_has_learned_it(rate):
    keys = {"protection.kind": "none", "training.learning_rate": rate, "training.rounds": 8}
    attacks, _ = audited(authors(lines=30), ["secret", "membership"], **keys)
    often = attacks["secret"]["findings"][-1]
    assert (often["rank"] == 1) == often["leak"] == (rate == 3)
    assert attacks["membership"]["rows"] > 90
