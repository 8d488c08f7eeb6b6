import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import hanse
from tests.support import ROOT, weights
from tests.texts import WORDS, authors, keyboard, sentences

LOCAL = {"allow_models": ["tiny"]}
JOB = keyboard(
    data={"task": "next_word"},
    parties={name: {} for name in "abc"},
    model={"kind": "lora", "base": "tiny", "rank": 4},
    training={"rounds": 2, "batch_size": 8},
)
TEST = sentences(20, 9)


START = 2 + len(WORDS)


@pytest.fixture(autouse=True)
def _base():
    save_base()


def save_base(**special):
    ids = {word: at for at, word in enumerate(["<end>", "<unknown>", *WORDS, *special.values()])}
    tokenizer = Tokenizer(models.WordLevel(ids, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", unk_token="<unknown>", **special
    ).save_pretrained("tiny")
    torch.manual_seed(0)
    sizes = {"n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=len(ids), bos_token_id=0, eos_token_id=0, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained("tiny")


def perplexity(model, first=0):
    rows = [
        torch.tensor([[first, *(2 + WORDS.index(w) for w in line.split()), 0]]) for line in TEST
    ]
    losses = [model.eval()(ids, labels=ids).loss.item() for ids in rows]
    return np.exp(np.average(losses, weights=[ids.numel() - 1 for ids in rows]))


def test_adapters_alone_are_trained_and_load_in_plain_peft():
    given = {"data": authors(), "test": TEST, "local": LOCAL, "out": "run", "quiet": True}
    hanse.run(JOB, overrides={"compression": {}}, **given)
    run = hanse.run(JOB, force=True, **given)
    base = transformers.AutoModelForCausalLM.from_pretrained("tiny")
    before = perplexity(base)
    tuned = peft.PeftModel.from_pretrained(base, "run/a/model_adapter")
    assert perplexity(tuned) == pytest.approx(run.metrics["perplexity"], rel=1e-4)
    assert run.metrics["perplexity"] < 0.95 * before
    assert len(weights("run")) == 4 * (16 + 48)
    offered = hanse.predict("run", [WORDS[0]], local=LOCAL)["prediction"][0]
    assert offered == WORDS[tuned(torch.tensor([[0, 2]])).logits[0, -1, 2:].argmax()]
    hanse.verify("run")


def tuned(folder):
    base = transformers.AutoModelForCausalLM.from_pretrained("tiny")
    return peft.PeftModel.from_pretrained(base, f"{folder}/a/model_adapter").eval()


def offers(model, first):
    ids = torch.tensor([[first, 2 + at] for at in range(len(WORDS))])
    return [WORDS[at] for at in model(ids).logits[:, -1, 2:START].argmax(dim=1)]


def test_texts_open_with_the_start_token_of_a_base_that_has_one():
    save_base(bos_token="<start>")
    run = hanse.run(JOB, data=authors(), test=TEST, local=LOCAL, out="run", quiet=True)
    model = tuned("run")
    assert run.metrics["perplexity"] == pytest.approx(perplexity(model, START), rel=1e-4)
    offered = hanse.predict("run", WORDS, local=LOCAL)["prediction"].tolist()
    assert offered == offers(model, START) != offers(model, 0)


def test_adapters_that_were_trained_after_the_end_token_go_on_with_it():
    """The run is one that 0.1.0 stored, on a base with a start token. It is never made again."""
    shutil.copytree(ROOT / "tests/horizontal/released_adapters", ".", dirs_exist_ok=True)
    given = {"local": LOCAL, "quiet": True}
    offered = pd.DataFrame(hanse.predict("run", WORDS, local=LOCAL))
    pd.testing.assert_frame_equal(offered, pd.read_csv("expected.csv"), check_dtype=False)
    assert offered.prediction.tolist() != offers(tuned("run"), START)

    keys = {"model.start": "run", "protection.min_parties": 2}
    started = hanse.run("job.toml", out="next", overrides=keys, **given)
    resumed = hanse.run(
        "job.toml", out="run", overrides={"training.rounds": 2}, resume=True, **given
    )
    for run in (started, resumed):
        assert run.metrics["perplexity"] == pytest.approx(perplexity(tuned(run.folder)), rel=1e-4)


def test_rows_can_be_private():
    keys = {"privacy.epsilon": 5, "training.rounds": 1}
    run = hanse.run(JOB, data=authors(lines=6), overrides=keys, local=LOCAL, quiet=True)
    assert 4 < run.summary["epsilon"] <= 5


@pytest.mark.parametrize(
    ("keys", "local", "message"),
    [({}, None, "has not allowed it"), ({"model.targets": ["absent"]}, LOCAL, "model.targets")],
)
def test_a_base_must_be_allowed_and_have_the_layers(keys, local, message):
    with pytest.raises(hanse.InputError, match=message):
        hanse.run(JOB, data=authors(), overrides=keys, local=local, quiet=True)


def test_pickled_weights_are_never_opened():
    Path("tiny/model.safetensors").rename("tiny/pytorch_model.bin")
    with pytest.raises(hanse.InputError, match=r"Cannot load.*safetensors"):
        hanse.run(JOB, data=authors(), local=LOCAL, quiet=True)
