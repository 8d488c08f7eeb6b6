"""Loading a pretrained base, from a folder or from the Hugging Face hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from hanse.core.errors import InputError
from hanse.models.catalogue import Permit

_IMAGE_SETTINGS = "preprocessor_config.json"


class Base:
    """The files of `model.base`. Weights come only from safetensors, and none of its code runs."""

    def __init__(self, name: str, permit: Permit) -> None:
        self.name = name
        beside = (permit.folder or Path()) / name
        self._source = str(beside) if beside.is_dir() else name

    def network(self, auto_class: Any) -> tuple[Any, set[str]]:
        """Give the network, and the names of any of its weights that the files lack."""
        with self._loading():
            network, report = auto_class.from_pretrained(
                self._source,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
        return network, set(report["missing_keys"])

    def tokenizer(self) -> Any:
        with self._loading():
            return transformers.AutoTokenizer.from_pretrained(self._source, trust_remote_code=False)

    def pixel_scales(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Give the mean and the deviation by which it standardises each channel's brightness.

        The file is read directly, since the image processors of transformers may need torchvision.
        """
        with self._loading():
            path = transformers.utils.hub.cached_file(self._source, _IMAGE_SETTINGS)
            settings = json.loads(Path(path or _IMAGE_SETTINGS).read_bytes())
            if not settings.get("do_normalize", True):
                return torch.zeros(1), torch.ones(1)
            if not (settings.get("image_mean") and settings.get("image_std")):
                raise ValueError(f"its {_IMAGE_SETTINGS} must give image_mean and image_std.")
            return torch.tensor(settings["image_mean"]), torch.tensor(settings["image_std"])

    @contextmanager
    def _loading(self) -> Iterator[None]:
        transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            yield
        except (OSError, ValueError, ImportError, safetensors.SafetensorError) as error:
            raise InputError(
                f"Cannot load model.base {self.name!r}, as a folder beside the --local file or as "
                f"a name on the hub: {str(error).strip().splitlines()[0]}"
            ) from None
