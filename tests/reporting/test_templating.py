"""Compiled templates are kept on disk, and a page never depends on that."""

import sys

import jinja2
import pytest

from hanse.reporting.templating import CompiledTemplates


@pytest.fixture
def rendered(monkeypatch):
    """Render a template as a new process would. Also say whether it had to be compiled."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def render(folder, source="{{ name }}!"):
        environment = jinja2.Environment(
            loader=jinja2.DictLoader({"page": source}),
            bytecode_cache=CompiledTemplates(str(folder)),
        )
        compiled, compile = [], environment.compile
        environment.compile = lambda *given: compiled.append(given) or compile(*given)
        return environment.get_template("page").render(name="north"), bool(compiled)

    return render


def test_a_template_is_compiled_again_only_when_it_or_jinja_changes(
    rendered, tmp_path, monkeypatch
):
    assert rendered(tmp_path) == ("north!", True)
    assert rendered(tmp_path) == ("north!", False)
    assert rendered(tmp_path, "{{ name }}?") == ("north?", True)
    monkeypatch.setattr(jinja2, "__version__", "99")
    assert rendered(tmp_path, "{{ name }}?") == ("north?", True)


def test_a_file_that_is_cut_short_is_compiled_again(rendered, tmp_path):
    rendered(tmp_path)
    (stored,) = tmp_path.iterdir()
    whole = stored.read_bytes()
    for length in (*range(0, 90, 3), len(whole) - 1):
        stored.write_bytes(whole[:length])
        assert rendered(tmp_path) == ("north!", True)


def test_nothing_is_kept_where_bytecode_is_not(rendered, tmp_path, monkeypatch):
    assert rendered(tmp_path / "absent") == ("north!", True)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert rendered(tmp_path) == ("north!", True)
    assert not list(tmp_path.iterdir())
