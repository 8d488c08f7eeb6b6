"""Code runs only if the site has allowed that very code."""

import hashlib
import sys
from pathlib import Path

import pytest

from hanse.site.approval import JobRefused
from tests.approval.support import OneSite

SCRIPT = {"data": {}, "model": {"kind": "script", "script": "train.py"}}
MARKS = "open('imported', 'w').close()\ndef make(): ...\n"


@pytest.mark.parametrize(
    "keys",
    [
        SCRIPT,
        {"data": {}, "model": {"kind": "script", "script": "./allowed.py"}},
        {"data": {}, "model": {"kind": "flower", "app": "."}},
        {"model": {"kind": "learner", "factory": "train:make"}},
        {"model": {"kind": "pretrained", "base": "someone/model"}},
        {"data": {"task": "reinforcement"}, "model": {"kind": "policy", "environment": "Any-v1"}},
    ],
)
def test_what_the_site_has_not_allowed_is_refused_alike_whether_or_not_it_exists(keys):
    Path("allowed.py").write_text(MARKS)
    site = OneSite(local={"allow_scripts": ["allowed.py"]}, approve="auto")
    absent = site.consider(keys)
    Path("train.py").write_text(MARKS)
    assert absent.status == "rejected"
    assert "which this site has not allowed" in absent.told
    assert site.consider(keys).told == absent.told
    assert not Path("imported").exists()


def test_a_pinned_script_starts_by_itself_until_it_changes():
    Path("train.py").write_text(MARKS)
    pin = f"train.py@sha256:{hashlib.sha256(MARKS.encode()).hexdigest()}"
    site = OneSite(local={"allow_scripts": [pin]}, approve="auto")
    assert site.consider(SCRIPT).status == "approved"
    Path("train.py").write_text("pass")
    with pytest.raises(JobRefused):
        site.admit()
    assert site.consider(SCRIPT).status == "rejected"


@pytest.mark.parametrize(
    ("keys", "local"),
    [
        (SCRIPT, {"allow_scripts": ["train.py"]}),
        ({"model": {"kind": "learner", "factory": "train:make"}}, {"allow_models": ["train:make"]}),
    ],
)
def test_a_person_approves_unpinned_code_once_for_each_version(keys, local, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("train.py").write_text(MARKS)
    site = OneSite(local=local, approve="auto")
    (reason,) = site.consider(keys).reasons
    assert site.last.code[0].digest in reason
    assert not Path("imported").exists()
    site.approve()
    assert site.consider(keys).status == "approved"
    Path("train.py").write_text(MARKS + "# changed")
    with pytest.raises(JobRefused, match="not what this site approved"):
        site.admit()
    assert site.consider(keys).status == "waiting"
    assert not Path("imported").exists()
