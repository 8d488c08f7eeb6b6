import errno
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from hanse import InputError, RunError
from hanse.core import storage
from hanse.core.storage import Damaged, Journal
from tests.support import strip_checksums

pytestmark = pytest.mark.as_shipped

PATH = Path("stored")


class Spent(storage.Stored, frozen=True, kw_only=True):
    rows: int


RECORDS = [Spent(rows=n) for n in (10, 20, 30)]


def every_flip():
    """Leave each bit of the file flipped in turn."""
    whole = PATH.read_bytes()
    for at in range(len(whole)):
        for bit in range(8):
            with PATH.open("r+b") as file:
                file.write(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
                file.truncate()
            yield


def test_no_flipped_bit_passes_in_a_record():
    storage.write_record(PATH, RECORDS[0])
    assert storage.read_record(PATH, Spent) == RECORDS[0]
    for _ in every_flip():
        with pytest.raises(Damaged, match="stored is damaged"):
            storage.read_record(PATH, Spent)


def test_no_flipped_bit_passes_in_a_durable_journal_or_is_cut_off_by_the_next_line():
    journal = Journal(PATH, Spent, durable=True)
    journal.append(*RECORDS[:2])
    for _ in every_flip():
        with pytest.raises(Damaged, match=r"stored is damaged in line [12]"):
            journal.read()
        Journal(PATH, Spent).append(RECORDS[2])
        with pytest.raises(Damaged):
            journal.read()


def test_another_journal_passes_over_a_damaged_line_and_says_so():
    journal = Journal(PATH, Spent)
    journal.append(*RECORDS)
    for _ in every_flip():
        assert set() < set(journal.read()) < set(RECORDS)
        assert journal.damaged


def test_no_flipped_bit_changes_what_is_read_of_tensors():
    tensors = {"weight": np.arange(4, dtype=np.float32).reshape(2, 2)}
    storage.write_tensors(PATH, RECORDS[0], tensors)
    for _ in every_flip():
        try:
            record, found = storage.read_tensors(PATH, Spent)
        except Damaged:
            continue
        assert record == RECORDS[0]
        np.testing.assert_array_equal(found["weight"], tensors["weight"], strict=True)


def test_a_line_that_is_cut_anywhere_was_never_written():
    journal = Journal(PATH, Spent, durable=True)
    journal.append(*RECORDS[:2])
    whole = PATH.read_bytes()
    for length in range(whole.index(b"\n") + 1, len(whole)):
        PATH.write_bytes(whole[:length])
        journal.append(RECORDS[2])
        assert journal.read() == RECORDS[::2]


def test_lines_without_checksums_are_read_and_followed_by_lines_with_them():
    PATH.write_bytes(b'{"format":1,"rows":10}\n')
    journal = Journal(PATH, Spent, durable=True)
    journal.append(*RECORDS[1:])
    assert journal.read() == RECORDS
    assert PATH.read_bytes().count(b"checksum") == 2
    storage.write_record(PATH, RECORDS[0])
    assert strip_checksums(PATH).read_bytes() == b'{"format":1,"rows":10}'
    assert storage.read_record(PATH, Spent) == RECORDS[0]


def test_a_later_format_is_refused_by_name():
    later = Spent(format=storage.LATEST + 1, rows=1)
    storage.write_record(PATH, later)
    with pytest.raises(InputError, match="Upgrade Hanse"):
        storage.read_record(PATH, Spent)
    storage.write_tensors(PATH, later, {})
    with pytest.raises(InputError, match="Upgrade Hanse"):
        storage.read_tensors(PATH, Spent)


@pytest.mark.parametrize(
    "write",
    [
        lambda: storage.write(PATH, bytes(1000)),
        lambda: storage.write_tensors(PATH, RECORDS[0], {"zeros": np.zeros(1000)}),
        lambda: Journal(PATH, Spent).append(*RECORDS),
    ],
)
def test_a_write_with_no_room_names_the_path_and_leaves_what_was_there(write):
    resource = pytest.importorskip("resource")
    Journal(PATH, Spent).append(RECORDS[0])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (PATH.stat().st_size + 9, limits[1]))
    try:
        with pytest.raises(RunError) as refused:
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    said = f"Cannot write stored: {os.strerror(errno.EFBIG)}. Make room on that disk"
    assert str(refused.value).startswith(said)
    assert list(Path().iterdir()) == [PATH]
    assert Journal(PATH, Spent, durable=True).read() == RECORDS[:1]


def test_two_writers_of_one_file_do_not_spoil_each_others_drafts(monkeypatch):
    both, fsync = threading.Barrier(2), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (both.wait(20), fsync(file)))
    other = threading.Thread(target=storage.write, args=[PATH, b"one"])
    other.start()
    storage.write(PATH, b"other")
    other.join()
    assert PATH.read_bytes() in (b"one", b"other")
