"""Listing a folder or an archive of images as a table, with each file's path and its class."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hanse.core.errors import InputError, listing
from hanse.data.images import SUFFIXES
from hanse.data.reading import Reading
from hanse.data.sheet import Sheet

FILE = "file"
"""The paths are in a column of this name, unless the job has another as `data.image`."""

_OTHER_IMAGES = ".avif", ".bmp", ".dcm", ".gif", ".heic", ".heif", ".jp2", ".tif", ".tiff", ".webp"
_TRAINING = "train", "training"
_TESTS = "test", "testing", "val", "valid", "validation"
"""Beside a folder of training images, the first of these that there is holds the test images."""
_WAY_OUT = (
    "Put each image directly in the folder of its class, as in cat/1.jpg and dog/2.jpg. Or list "
    "their paths and labels in a table, and name the column of paths as data.image."
)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def sheets(source: str, names: Sequence[str], reading: Reading) -> list[Sheet]:
    """List the images, and then any test images. To predict, all are listed together."""
    images = sorted(filter(is_image, names))
    others = sorted(name for name in names if not is_image(name))
    if unread := [name for name in others if name.lower().endswith(_OTHER_IMAGES)]:
        raise InputError(
            f"{source} has {listing(unread, 3)}, and only PNG and JPEG images are read. Convert "
            "those files, or remove them."
        )
    notices = []
    if others:
        notices.append(f"Left out of {source}, as no PNG or JPEG file: {listing(others, 3)}.")
    if reading.is_for_training:
        parts, unused = _training_and_test(source, images)
        notices += [f"Left out of {source}: the folder {folder!r}." for folder in unused]
        first, *rest = (_sheet(source, part, reading, has_classes=True) for part in parts)
        rest = [replace(test, source=f"the test set of {source}") for test in rest]
    else:
        folders = set(map(posixpath.dirname, images))
        has_classes = len(folders) > 1 and "" not in folders
        first, rest = _sheet(source, images, reading, has_classes), []
    return [replace(first, notices=tuple(notices)), *rest]


def _training_and_test(source: str, images: list[str]) -> tuple[list[list[str]], list[str]]:
    """Give the training images and any test images, and the folders that hold neither.

    A class is the folder that an image lies in. All classes must lie side by side, since
    otherwise a folder of one patient or one day could be taken for a class.
    """
    if loose := [name for name in images if _class(name).lower() in ("", ".", *_TRAINING)]:
        raise InputError(f"{source} has {listing(loose, 3)} in no class's folder. {_WAY_OUT}")
    by_parent: dict[str, list[str]] = {}
    for name in images:
        by_parent.setdefault(posixpath.dirname(posixpath.dirname(name)), []).append(name)
    if len(by_parent) == 1:
        return [images], []
    parents = {posixpath.basename(parent).lower(): parent for parent in by_parent}
    training = [parents[name] for name in _TRAINING if name in parents]
    tests = [parents[name] for name in _TESTS if name in parents]
    if len(training) != 1 or len(training) + len(tests) != len(by_parent):
        examples = [some[0] for some in by_parent.values()]
        raise InputError(
            f"The classes' folders in {source} do not lie side by side: it has "
            f"{listing(examples, 3)}. {_WAY_OUT}"
        )
    return [by_parent[training[0]], by_parent[tests[0]]], tests[1:]


def _sheet(source: str, images: list[str], reading: Reading, has_classes: bool) -> Sheet:
    try:
        columns = {reading.image or FILE: pa.array(images, pa.string())}
    except UnicodeEncodeError as error:
        raise InputError(f"{source} has {error.object!r}, whose name is not UTF-8.") from None
    if has_classes:
        columns[reading.label or "label"] = pa.array(
            map(_class, images), pa.string(), size=len(images)
        )
    lines = np.arange(1, len(images) + 1)
    return Sheet(source, list(columns), list(columns.values()), lines, "image")


def _class(name: str) -> str:
    return posixpath.basename(posixpath.dirname(name))
