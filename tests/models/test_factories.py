"""Runs in one process, whose local files lie in folders with modules of the same name."""

import sys

import pytest

from hanse import InputError
from hanse.models import factories

USES_HELPER = "from twin_helper import make"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def write(name, files):
        for file, text in files.items():
            path = tmp_path / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return tmp_path / name

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    for name in [name for name in sys.modules if name.startswith("twin")]:
        del sys.modules[name]


def giving(value):
    return f"def make(): return {value}"


@pytest.mark.parametrize(
    ("differing", "alike"),
    [
        ("twin.py", {}),
        ("twin_helper.py", {"twin.py": USES_HELPER}),
        ("twin/inner.py", {"twin/__init__.py": "from twin.inner import make"}),
    ],
)
def test_an_earlier_runs_code_never_stands_in_for_other_code(folder, differing, alike):
    first = folder("first", alike | {differing: giving(1)})
    assert factories.call("twin:make", first) == 1
    assert factories.call("twin:make", folder("copy", alike | {differing: giving(1)})) == 1
    with pytest.raises(InputError, match=f"first/{differing}.* for .*second/{differing}"):
        factories.call("twin:make", folder("second", alike | {differing: giving(2)}))
    assert factories.call("twin:make", first) == 1


def test_the_first_folder_may_have_been_on_pythons_path_all_along(folder, monkeypatch):
    first = folder("first", {"twin.py": giving(1)})
    monkeypatch.syspath_prepend(first)
    assert factories.call("twin:make", first) == 1
    with pytest.raises(InputError, match="An earlier run"):
        factories.call("twin:make", folder("second", {"twin.py": giving(2)}))
    assert factories.call("twin_other:make", folder("third", {"twin_other.py": giving(3)})) == 3
    assert str(first) in sys.path


def test_an_earlier_run_can_still_import_from_its_folder(folder):
    later = "def make(): return lambda: __import__('twin_helper').make()"
    first = folder("first", {"twin_one.py": later, "twin_helper.py": giving(1)})
    made = factories.call("twin_one:make", first)
    factories.call("twin_two:make", folder("second", {"twin_two.py": giving(2)}))
    assert made() == 1


def test_a_module_that_was_not_yet_imported_comes_from_the_runs_own_folder(folder):
    first = folder("first", {"twin_one.py": giving(1), "twin_helper.py": giving(1)})
    second = folder("second", {"twin_two.py": USES_HELPER, "twin_helper.py": giving(2)})
    assert factories.call("twin_one:make", first) == 1
    assert factories.call("twin_two:make", second) == 2
