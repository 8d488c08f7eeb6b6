"""A job from outside may have only the keys that someone has found safe."""

import subprocess
import sys

import pytest
from msgspec import inspect

from hanse import InputError
from hanse.runtime.kinds import KINDS
from hanse.site.approval import JobRefused, keys, rules, screen
from tests.approval.support import OneSite, submitted

WHOLE = "attestation.firmware"  # This is text for a TPM, and a table of numbers for AMD.


def _keys(described, key=""):
    """Yield each dotted key of a type of settings, with any `kind` that it may have."""
    options = getattr(described, "types", [described])
    tables = [one for one in options if isinstance(one, inspect.StructType)]
    if isinstance(getattr(described, "value_type", None), inspect.StructType):
        yield from _keys(described.value_type, f"{key}*.")
    elif not tables or key.endswith(f"{WHOLE}."):
        yield key[:-1], None
        return
    for table in tables:
        if table.tag:
            yield f"{key}kind", table.tag
        for field in table.fields:
            yield from _keys(field.type, f"{key}{field.name}.")


EVERY = {pair for kind in KINDS.values() for pair in _keys(inspect.type_info(kind.settings))}
KEYS = {key for key, _ in EVERY}


def test_every_key_of_every_kind_of_job_is_classified_once():
    """If this fails for a key that you have added, sort it in site/approval/keys.py."""
    classes = (
        keys.HARMLESS,
        keys.CODE,
        keys.LEAST,
        keys.MOST,
        keys.RISKY,
        keys.IN_RISKY_TABLES,
        keys.AT_TIMES,
        keys.FORBIDDEN,
    )
    found = {
        key: sum(
            key in one or (one is keys.FORBIDDEN and key.split(".")[0] in one) for one in classes
        )
        for key in KEYS
    }
    assert {key: count for key, count in found.items() if count != 1} == {}
    tables = {key.rpartition(".")[0] for key in KEYS}
    assert set() == (keys.ALLOWED | keys.NUMBERS) - KEYS - tables


def test_a_rule_can_name_every_kind_of_job_model_and_protection():
    for rule, key in (
        ("kinds", "kind"),
        ("models", "model.kind"),
        ("protections", "protection.kind"),
    ):
        assert {tag for name, tag in EVERY if name == key} <= set(rules.CHOICES[rule])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("parties.a.data", "other.csv"),
        ("parties.b.test", "postgresql://db.example/patients"),
        ("parties.a.query", "select 1"),
        ("parties.a.table", "salaries"),
        ("parties.a.sheet", 2),
        ("parties.a.rename", {"name": "age"}),
        ("parties.a.address", "host.example:1"),
        ("parties.a.certificate", "other.crt"),
        ("coordinator.test", "other.csv"),
        ("model.start", "../runs/other"),
        ("text.vocabulary", "secrets.txt"),
        ("simulate", {"data": "other.csv"}),
        ("model.hook", "os:system"),
        ("plugins", {}),
    ],
)
def test_a_path_a_query_an_address_or_an_unknown_key_is_refused(key, value):
    screen(submitted())
    with pytest.raises(JobRefused, match=f"cannot have '{key}'"):
        screen(submitted({key: value}))


def test_no_key_hides_in_a_dotted_name_or_behind_a_list():
    for table in {"model.start": "x"}, {"model.kind": "x"}, {"parties": [{"data": "x"}]}:
        with pytest.raises(JobRefused):
            screen(submitted() | table)


def test_nobody_can_approve_a_refused_job_and_others_learn_no_names_from_it():
    site = OneSite(approve="auto")
    for refused in {"parties.a.dataset": "hearts"}, {"parties.a": {"data": "heart.csv"}}:
        verdict = site.consider(refused)
        assert verdict.status == "rejected"
        assert "'heart'" not in verdict.told
        with pytest.raises(InputError, match="rejected already"):
            site.approve()
        with pytest.raises(JobRefused):
            site.admit()


def test_deciding_imports_nothing_heavy():
    code = "import sys, hanse.site.approval; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "scipy", "grpc", "hanse.kind", "hanse.runtime"}.intersection(loaded)
