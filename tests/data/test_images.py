import gzip
from pathlib import Path

import numpy as np
import pytest

from hanse.core.errors import InputError
from hanse.data import sources
from hanse.data.reading import Reading

IMAGES = np.arange(6 * 5 * 7, dtype=np.uint8).reshape(6, 5, 7)
LABELS = np.array([3, 1, 3, 0, 1, 0], np.uint8)


def read(source):
    return sources.read(source, Reading(["label"], label="label"), "a")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def test_an_idx_folder_and_an_npz_file_bring_their_test_sets():
    Path("train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    Path("train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    Path("t10k-images.idx3-ubyte").write_bytes(idx(IMAGES[:2]))
    Path("t10k-labels.idx1-ubyte").write_bytes(idx(LABELS[:2]))
    np.savez("all.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2])
    for train, test in map(read, (".", "all.npz")):
        np.testing.assert_array_equal(train.images[:, 0], IMAGES)
        assert train.numbers("label").tolist() == LABELS.tolist()
        assert test.numbers("label").tolist() == [3, 1]


def test_colour_may_come_first_or_last():
    colour = np.stack([IMAGES, IMAGES + 1, IMAGES + 2], axis=1)
    for images in (colour, colour.transpose(0, 2, 3, 1)):
        np.testing.assert_array_equal(read((images, LABELS))[0].images, colour)


def test_a_matrix_is_a_table():
    rows, _ = read((IMAGES[:, 0], ["a", "b"] * 3))
    assert rows.numbers("x6").tolist() == IMAGES[:, 0, 6].tolist()
    assert rows.categories("label")[1] == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((IMAGES, LABELS[:5]), "one label for each row"),
        (IMAGES, "has no labels"),
        ((IMAGES * np.nan, LABELS), "missing or infinite"),
        ((LABELS, LABELS), "a row for each example"),
        ([1, 2], "but is a list"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def test_a_short_idx_file_and_a_pickle_are_refused():
    Path("x-ubyte").write_bytes(idx(IMAGES)[:-1])
    with pytest.raises(InputError, match="cut short"):
        read("x-ubyte")
    np.savez("x.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(InputError, match="never loaded"):
        read("x.npz")
