"""A new algorithm gets nothing of the others by default."""

from itertools import product
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from msgspec.structs import replace

from hanse import InputError
from hanse.auditing import vertical as auditor
from hanse.auditing.findings import NotApplicable
from hanse.core import storage
from hanse.core.settings import Choice
from hanse.jobs.vertical import algorithms, disclosure
from hanse.jobs.vertical.algorithms.base import VerticalAlgorithm
from hanse.jobs.vertical.algorithms.trees.algorithm import BoostedTrees
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.shares import SLOPES_FORMAT, Share
from hanse.kind import Inputs
from hanse.runtime import job_file
from tests.support import trees

STORED = Path(__file__).parents[1] / "stored"


class Stumps(Choice, frozen=True, tag="stumps"):
    pass


def third_job():
    job = job_file.parse(trees() | {"parties": {"bank": {}, "bureau": {}}}, {})
    return replace(job, model=Stumps())


def share_of_trees():
    return storage.read_tensors(STORED / "vertical-1/run/bureau/model.safetensors", Share)[0]


def test_the_table_has_every_kind_that_a_job_can_name():
    kinds = get_args(get_type_hints(Vertical)["model"])
    tags = {kind.__struct_config__.tag for kind in kinds if kind is not type(None)}
    assert set(product(tags, (True, False))) == set(algorithms.ALGORITHMS)


def test_a_model_without_an_algorithm_gets_no_disclosure():
    with pytest.raises(KeyError, match="stumps"):
        disclosure.disclose(third_job(), None, None)


def test_an_algorithm_must_write_its_own_disclosure_and_scoring(monkeypatch):
    class Unfinished(VerticalAlgorithm):
        pass

    monkeypatch.setitem(algorithms.ALGORITHMS, ("stumps", True), Unfinished)
    with pytest.raises(TypeError, match=r"disclose.*disclose_noise.*score_feature_holder"):
        disclosure.disclose(third_job(), None, None)


def test_a_share_is_scored_only_if_exactly_one_algorithm_recognises_it(monkeypatch):
    share = share_of_trees()
    assert algorithms.for_share(share) is BoostedTrees
    with pytest.raises(InputError, match="cannot tell what kind of model"):
        algorithms.for_share(replace(share, format=SLOPES_FORMAT + 1))

    class Lookalike(BoostedTrees):
        pass

    monkeypatch.setitem(algorithms.ALGORITHMS, ("stumps", True), Lookalike)
    with pytest.raises(InputError, match="cannot tell what kind of model"):
        algorithms.for_share(share)


def test_an_audit_tries_no_attack_of_another_algorithm():
    attacks = auditor.Case(third_job(), Inputs()).attacks(Path())
    for name in auditor.NAMES:
        with pytest.raises(NotApplicable, match="No attack is written"):
            list(attacks[name]())
