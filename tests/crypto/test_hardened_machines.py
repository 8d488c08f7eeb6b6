"""Machines that run no code from the temporary folder, or that have nowhere to keep a cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux")


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_code_is_loaded_from_the_temporary_folder(tmp_path):
    printed = python(
        "from hanse.crypto import ristretto\n"
        "print(ristretto.multiply_base((1).to_bytes(32, 'little')).hex())\n"
        "print(open('/proc/self/maps').read())",
        TMPDIR=str(tmp_path),
    )
    generator = "e2f2ae0a6abc4e71a884a961c500515f58e30b6aa582dd8db6a65945e08d2d76"  # RFC 9496
    assert printed.startswith(generator)
    assert str(tmp_path) not in printed
    assert not list(tmp_path.iterdir())


def test_loops_are_compiled_with_nowhere_to_keep_them(tmp_path):
    """A file in the place of each cache folder stops even root from writing there."""
    Path("__pycache__").touch()
    Path("home").touch()
    Path("loops.py").write_text(
        "from hanse.crypto.lattices.polynomials import compiled\n"
        "@compiled\n"
        "def double(number):\n"
        "    return 2 * number\n"
    )
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    code = "from loops import double; print(double(21), len(double.signatures))"
    assert python(code, **nowhere) == "42 1\n"
