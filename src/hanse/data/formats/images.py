"""Reading arrays from IDX and NumPy files: images, or plain matrices, with their labels."""

import io
import zipfile
import zlib
from math import prod
from pathlib import Path

import numpy as np

from hanse.core.arrays import Array
from hanse.core.errors import InputError, listing
from hanse.data import limits

Pair = tuple[Array, Array | None]
"""A pair holds inputs, and their labels if there are any."""

IDX_FILES = "*images*idx*"

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NPZ_NAMES = [("x", "y"), ("images", "labels"), ("x_train", "y_train")]


def read_idx(path: Path) -> Array:
    """Read an IDX file.

    It has two zero bytes, a type, a count of dimensions, their big-endian sizes, and then the
    values.
    """
    content = limits.read_bytes(path)
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise InputError(f"{path} is not an IDX file.")
    element = np.dtype(_IDX_TYPES[content[2]])
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    if not 1 <= len(shape) <= 4 or len(content) != start + prod(shape) * element.itemsize:
        raise InputError(f"{path} is cut short or damaged: its header does not fit its length.")
    values = np.frombuffer(content, element, offset=start).reshape(shape)
    return values.astype(element.newbyteorder("="), copy=False)


def read_idx_pair(images: Path) -> Pair:
    """Read images, and any labels beside them under the name that MNIST's convention gives."""
    labels = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    return read_idx(images), read_idx(labels) if labels != images and labels.exists() else None


def read_idx_folder(folder: Path) -> tuple[Pair, Pair | None]:
    """Read the training set, and the test set if there is one."""
    files = sorted(folder.glob(IDX_FILES))
    tests = [file for file in files if "t10k" in file.name or "test" in file.name]
    trains = [file for file in files if file not in tests]
    if len(trains) != 1 or len(tests) > 1:
        raise InputError(
            f"{folder} is a folder, so it must hold the parts of a table, as CSV or Parquet, or "
            "PNG or JPEG files. Or it must hold one IDX file of training images, such as "
            "train-images-idx3-ubyte.gz, and at most one of test images. "
            f"It has {len(trains)} and {len(tests)}."
        )
    return read_idx_pair(trains[0]), read_idx_pair(tests[0]) if tests else None


def read_numpy(path: Path) -> tuple[Pair, Pair | None]:
    """Read the training set of a `.npy` or `.npz` file, and the test set if there is one."""
    limits.check_archive(path)
    try:
        loaded = np.load(io.BytesIO(limits.read_bytes(path)), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return (loaded, None), None
        arrays = {name.lower(): loaded[name] for name in loaded.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a whole NumPy file of numbers or text. "
            "Arrays of Python objects are pickles, and are never loaded."
        ) from None
    test = (arrays["x_test"], arrays.get("y_test")) if "x_test" in arrays else None
    for inputs, labels in _NPZ_NAMES:
        if inputs in arrays:
            return (arrays[inputs], arrays.get(labels)), test
    raise InputError(f"{path} must hold arrays named x and y, but has {listing(arrays)}.")


def channels_first(source: str, images: Array) -> Array:
    """Check an array of images, and give it as rows x channels x height x width."""
    if images.ndim > 4 or images.dtype.kind not in "buif" or 0 in images.shape[1:]:
        raise InputError(f"{source} is not an array of images: {images.dtype}, {images.shape}.")
    limits.check_values(source, images.size)
    if images.dtype.kind == "f" and not float(np.abs(images).max(initial=0)) <= limits.MAGNITUDE:
        raise InputError(f"{source} has a pixel that is missing or infinite.")
    if images.ndim == 3:
        return images[:, None]
    if images.shape[3] <= 4 < images.shape[1]:
        return images.transpose(0, 3, 1, 2)
    return images
