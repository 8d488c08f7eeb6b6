"""Turning a PNG or JPEG file of any size and colour mode into pixels of a model's shape."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hanse.core.arrays import Floats
from hanse.data.images import LEVELS, Shape, Undecodable

MOST_PIXELS = 80_000_000  # This is just under the size at which Pillow warns of a bomb.

_FORMATS = "PNG", "JPEG"  # Pillow's other decoders are never shown a file.
_DRAFT_MARGIN = 2  # A large JPEG is decoded at a fraction of its size, but twice what is needed.


def pixel_count(content: bytes) -> int:
    """Give the number of pixels that a file's header declares, without decoding any."""
    with _opened(content) as image:
        return image.width * image.height


def decode(content: bytes, shape: Shape) -> Floats:
    """Give an image upright and scaled whole to that shape, with brightness from 0 to 1."""
    channels, height, width = shape
    with _opened(content) as image:
        side = _DRAFT_MARGIN * max(height, width)
        image.draft(None, (side, side))
        ImageOps.exif_transpose(image, in_place=True)
        is_deep = image.mode.startswith("I")  # To convert 16 bits of grey would clip them.
        plain = image.convert("F") if is_deep else _opaque(image, "L" if channels == 1 else "RGB")
        scaled = np.asarray(plain.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    brightness = scaled.round() / np.float32(LEVELS if is_deep else 255)
    return np.broadcast_to(np.atleast_3d(brightness).transpose(2, 0, 1), shape)


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    """Convert an image. Whatever is transparent becomes white, as a viewer shows it."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    too_large = f"has more than the limit of {MOST_PIXELS:,} pixels"
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Undecodable(too_large)
            yield image
    except UnidentifiedImageError:
        raise Undecodable("is not a PNG or JPEG image") from None
    except Image.DecompressionBombError:
        raise Undecodable(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error, zlib.error):
        raise Undecodable("is cut short or damaged") from None
