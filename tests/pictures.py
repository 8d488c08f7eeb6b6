"""Made-up image files, and tiny bases that stand in for pretrained models."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

COLOURS = ["blue", "green", "red"]
WORDS = "good fine great bad poor awful the film plot was".split()  # noqa: SIM905


def pictures(count, seed=0, side=8):
    """Give noisy images in which one channel is brighter, and the names of those channels."""
    random = np.random.default_rng(seed)
    classes = np.arange(count) * 3 // count
    pixels = random.integers(0, 150, (count, side, side, 3), np.uint8)
    pixels[np.arange(count), :, :, 2 - classes] += 100
    return pixels, np.array(COLOURS)[classes]


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def class_folders(folder, count=36, seed=0):
    """Write images in class folders, and give a table of their paths and labels."""
    pixels, labels = pictures(count, seed)
    names = [f"{label}/{at:03}.png" for at, label in enumerate(labels)]
    for name, image in zip(names, pixels, strict=True):
        save(Path(folder, name), image)
    return pd.DataFrame({"path": [f"{folder}/{name}" for name in names], "label": labels})


def zipped(archive, *folders):
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(path for folder in folders for path in Path(folder).rglob("*")):
            packed.write(path)
    return archive


def reviews(count, seed=0):
    random = np.random.default_rng(seed)
    verdicts = random.integers(6, size=count)
    texts = [
        " ".join([*random.choice(WORDS[6:], random.integers(6)), WORDS[verdict]])
        for verdict in verdicts
    ]
    return pd.DataFrame({"text": texts, "label": np.where(verdicts < 3, "like", "dislike")})


def save_image_base(folder, seed=0, kind="resnet"):
    import torch
    import transformers

    torch.manual_seed(seed)
    if kind == "resnet":
        sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
        network = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(layer_type="basic", **sizes)
        )
    else:
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
        network = transformers.ViTForImageClassification(
            transformers.ViTConfig(image_size=16, patch_size=4, num_hidden_layers=2, **sizes)
        )
    network.save_pretrained(folder)
    scales = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(scales))


def save_text_base(folder, seed=0):
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    ids = {word: at for at, word in enumerate(["<pad>", "<unknown>", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(ids, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unknown>"
    ).save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(ids), num_hidden_layers=2, max_position_embeddings=12, **sizes
    )
    network = transformers.BertModel(config, add_pooling_layer=False)
    words = network.embeddings.word_embeddings.weight.detach()
    words[2:5, 0] += 0.3  # As if from pretraining, it tells praise from blame.
    words[5:8, 0] -= 0.3
    network.save_pretrained(folder)
