"""Encodes images as a model's inputs."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hanse.core.arrays import Array, Floats, Integers
from hanse.core.compact import Deferred, Matrix
from hanse.core.errors import InputError
from hanse.data.images.files import ImageFiles
from hanse.data.rows import Rows
from hanse.data.schema.columns import Image


def encode(image: Image, rows: Rows) -> Matrix:
    """Standardise the rows' images. Those in files are decoded only when they are indexed."""
    if rows.images is None or rows.images.shape[1:] != image.shape:
        found = "a table" if rows.images is None else f"images of {rows.images.shape[1:]}"
        raise InputError(
            f"{rows.source} holds {found}, but the model takes images of {image.shape}, "
            "one for each row."
        )
    if isinstance(rows.images, ImageFiles):
        return Deferred(partial(_standardised, image, rows.images), np.arange(len(rows)))
    return _standardised(image, rows.images, slice(None))


def distinct_brightnesses(images: Array | ImageFiles) -> Iterator[tuple[Array, Array]]:
    """Yield, for each channel, the brightnesses that occur and how often."""
    if isinstance(images, ImageFiles):
        return images.distinct_values()
    return (np.unique(brightness(plane), return_counts=True) for plane in images.swapaxes(0, 1))


def brightness(images: Array) -> Floats:
    """Give pixels as floats, with whole numbers divided by 255."""
    pixels = images.astype(np.float32, order="C")
    if images.dtype.kind in "iu":
        pixels /= 255
    return pixels


def _standardised(image: Image, images: Matrix, rows: slice | Integers) -> Floats:
    pixels = brightness(images[rows])
    for index, channel in enumerate(image.channels):
        pixels[:, index] -= channel.mean
        pixels[:, index] /= channel.deviation or np.inf
    return pixels
