"""Next words and adapters on Shakespeare, a party for each speaker, and what an audit reads there.

python -m benchmarks.text [words] [private] [adapters] [audit]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

import hanse
from benchmarks.harness import SHARED
from hanse.core.words import words as split
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs
from hanse.runtime import job_file

PLAYS = {
    "kind": "horizontal",
    "seed": 1,
    "data": {"task": "next_word", "test_fraction": 0.1},
    "simulate": {
        "data": str(SHARED / "data/shakespeare/tinyshakespeare.txt.gz"),
        "split": {"kind": "column", "column": "speaker"},
    },
    "model": {"kind": "lstm"},
}
BASE = "distilbert/distilgpt2"


def _dealt(job, keys=None):
    return loading.load(job_file.parse(job, keys or {}), Inputs()).members


def _shown(title, scores):
    print(f"{title}: top 1 {scores['accuracy']:.4f}, top 3 {scores['top_3']:.4f}", flush=True)


def words():
    members = _dealt(PLAYS).values()
    train, test = (
        Counter(word for rows in parts if rows for text in rows.texts for word in split(text))
        for parts in ([one.train for one in members], [one.test for one in members])
    )
    hits = [test[word] / test.total() for word, _ in train.most_common(3)]
    _shown(
        f"The commonest words of {len(members)} speakers", {"accuracy": hits[0], "top_3": sum(hits)}
    )

    training = {"rounds": 60, "parties_per_round": 30, "batch_size": 16, "evaluate_every": 60}
    job = PLAYS | {"training": training, "strategy": {"kind": "fedavgm"}, "text": {"words": 2000}}
    run = hanse.run(job, compare=True, quiet=True)
    _shown("Federated", run.metrics)
    alone = run.summary["comparison"]["alone"].values()
    for title, pick in (("mean", fmean), ("best", max)):
        scores = {key: pick(one[key] for one in alone) for key in ("accuracy", "top_3")}
        _shown(f"Alone, the {title} of {len(alone)}", scores)
    _shown("Pooled", run.summary["comparison"]["pooled"])


def private():
    """Train with a public list of words. The plays' own list stands in for a dictionary's."""
    texts = [text for one in _dealt(PLAYS).values() for text in one.train.texts]
    common = Counter(word for text in texts for word in split(text)).most_common(2000)
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "words.txt")).write_text("\n".join(word for word, _ in common))
        job = PLAYS | {
            "text": {"vocabulary": str(listed)},
            "model": {"kind": "lstm", "embedding": 16, "hidden": 16},
            "training": {"rounds": 20, "batch_size": 16, "evaluate_every": 20},
            "privacy": {"epsilon": 8, "delta": 1e-4, "unit": "party", "noise": "coordinator"},
            "protection": {"kind": "none"},
        }
        _shown("Party privacy, epsilon 8", hanse.run(job, quiet=True).metrics)


def adapters():
    """Six of the speakers who say most. The base's own score is that of a step of no length."""
    members = sorted(_dealt(PLAYS).items(), key=lambda one: -len(one[1].train))[:6]
    job = {
        "kind": "horizontal",
        "data": {"task": "next_word"},
        "parties": {name: {} for name, _ in members},
        "model": {"kind": "lora", "base": BASE},
        "training": {"rounds": 5, "local_steps": 4, "batch_size": 16, "evaluate_every": 5},
    }
    given = {
        "data": {name: list(own.train.texts) for name, own in members},
        "test": {name: list(own.test.texts) for name, own in members},
        "local": {"allow_models": [BASE]},
        "quiet": True,
    }
    still = {"training": {"rounds": 1, "local_steps": 1, "batch_size": 1, "learning_rate": 1e-12}}
    before, run = hanse.run(job | still, **given), hanse.run(job, **given)
    print(f"Perplexity {before.metrics['perplexity']:.1f} to {run.metrics['perplexity']:.1f}")

    from transformers import AutoModelForCausalLM

    whole = 4 * AutoModelForCausalLM.from_pretrained(BASE).num_parameters()
    sent = sum(party["bytes_sent"] for party in run.summary["parties"].values())
    each = sent / len(run.history) / len(members)
    print(
        f"A party's round, both ways: {each:,.0f} bytes, {each / whole:.2%} of the base's {whole:,}"
    )


def audit():
    """Ten speakers each send the step of one line."""
    members = sorted(_dealt(PLAYS).items(), key=lambda one: -len(one[1].train))[:10]
    job = PLAYS | {"simulate": {}, "parties": {name: {} for name, _ in members}}
    data = {name: list(own.train.texts) for name, own in members}
    one_line = {"training": {"rounds": 2, "local_steps": 1, "batch_size": 1}}
    long = {"training": {"rounds": 20, "batch_size": 16, "evaluate_every": 20}}
    for keys, names in ((one_line, ["words", "word_order"]), (long, ["secret", "membership"])):
        attacks = hanse.audit(job | keys, data=data, attacks=names, quiet=True).summary["attacks"]
        for name, attack in attacks.items():
            for title, side in (("masked", attack), ("none", attack["unprotected"])):
                for one in side["findings"]:
                    keys = "accuracy", "baseline", "rank", "auc"
                    figures = {key: round(one[key], 3) for key in keys if key in one}
                    print(f"{name}, {title}, {one['seen']}: {one['verdict']} {figures}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("words", "private", "adapters", "audit"):
        globals()[part]()
