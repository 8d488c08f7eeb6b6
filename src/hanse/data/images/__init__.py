"""Images as PNG and JPEG files, which stay on the disk and are read as they are needed."""

Shape = tuple[int, int, int]
"""These are an image's numbers of channels, rows and columns."""

SUFFIXES = ".png", ".jpg", ".jpeg"
LEVELS = 2**16 - 1
"""Every brightness is a whole number divided by this. Those of 8 bits are too, as 255 * 257."""


class Undecodable(Exception):
    """A file is no usable image. The message completes a sentence that starts with its name."""
