"""This module offers SecureBoost as a `VerticalAlgorithm`."""

from collections.abc import Mapping, Sequence

import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import InputError
from hanse.data.schema import Schema
from hanse.jobs.vertical.algorithms.base import ScoringRequest, VerticalAlgorithm
from hanse.jobs.vertical.algorithms.trees import disclosure, noise, report, routing, training
from hanse.jobs.vertical.algorithms.trees.splits import LocalColumns
from hanse.jobs.vertical.bins import Feature
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.shares import ENCODED_FORMAT, LocalModel, Share
from hanse.jobs.vertical.statement import ModelDisclosure, Statement
from hanse.jobs.vertical.tables import AlignedTable
from hanse.kind import Inputs
from hanse.models.boosting import Trees
from hanse.net.channel import Channel
from hanse.privacy.settings import PrivacyBudget


class BoostedTrees(VerticalAlgorithm[Trees]):
    """This grows gradient-boosted trees, whose splits lie with the owners of the columns."""

    step_name = "tree"
    events = report.EVENTS
    sections = report.SECTIONS

    def check_settings(self, inputs: Inputs, lacks_test_rows: bool) -> None:
        training.check_early_stopping(self.model, lacks_test_rows)
        # A resumed run keeps the noise that it planned at first, whatever model.trees now says.
        if self.job.privacy and not inputs.resumes:
            label = self.job.declared_label()
            outputs = Schema(self.job.data.task, [], None, label).outputs if label else 1
            noise.check_budget(self.job.privacy, training.joint_levels(self.model, outputs))

    def check_schema(self, schema: Schema, inputs: Inputs) -> None:
        if self.model.local_trees and not schema.columns:
            raise InputError(
                f"model.local_trees needs columns at {self.job.label_holder}, besides the label."
            )

    def encrypted_vectors(self, outputs: int) -> int:
        joint_steps = self.model.trees - self.model.local_trees
        return round(joint_steps * outputs * self.model.drawn)

    def disclose(self, outputs: int | None, rows: int | None) -> ModelDisclosure:
        return disclosure.of_model(self.job, self.model, outputs, rows)

    def disclose_noise(self, budget: PrivacyBudget, rows: int | None) -> Statement:
        return disclosure.of_noise(budget, rows)

    def train_label_holder(self, party: VerticalParty) -> None:
        training.lead(party, self.model)

    def train_feature_holder(self, party: VerticalParty) -> None:
        training.follow(party, self.model)

    def train_pooled(self, tables: Mapping[str, AlignedTable]) -> dict[str, float]:
        _, metrics = training.baseline(self.job, self.model, tables)
        return metrics

    @staticmethod
    def recognises(share: Share) -> bool:
        # A feature holder that won no split has no rules, so only the format can tell.
        return share.format <= ENCODED_FORMAT and share.terms is None

    @staticmethod
    def score_label_holder(share: Share, request: ScoringRequest) -> Doubles:
        margins = np.tile(share.start, (len(request), 1))
        columns = LocalColumns(request.features, request.values, share.rules)
        positions = {name: request.positions_at(name) for name in share.feature_holders}
        routing.add_outputs(share.trees, margins, columns, request.holders, positions)
        return margins

    @staticmethod
    def score_feature_holder(
        share: Share, label_holder: Channel, features: Sequence[Feature], values: Doubles
    ) -> None:
        routing.answer(label_holder, LocalColumns(features, values, share.rules))

    @staticmethod
    def score_locally(
        model: LocalModel | Share, party: str, features: Sequence[Feature], values: Doubles
    ) -> Doubles:
        return routing.local_margins(model, party, features, values)
