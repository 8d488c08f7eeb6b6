"""All algorithms on shares end training alike, and score alike."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Array, Doubles
from hanse.core.errors import InputError
from hanse.events import Began, Compared
from hanse.jobs.vertical.algorithms import contributions
from hanse.jobs.vertical.algorithms.base import (
    Scores,
    ScoringLink,
    ScoringRequest,
    VerticalAlgorithm,
)
from hanse.jobs.vertical.algorithms.on_shares import blends, ranking, scoring
from hanse.jobs.vertical.algorithms.on_shares.banding import Banding
from hanse.jobs.vertical.algorithms.on_shares.labels import Labels
from hanse.jobs.vertical.algorithms.on_shares.losses import as_margins
from hanse.jobs.vertical.algorithms.on_shares.ranking import Lanes
from hanse.jobs.vertical.algorithms.on_shares.scoring import Batch, Scoring
from hanse.jobs.vertical.bins import Feature
from hanse.jobs.vertical.checkpoint import ShareSaved, Step
from hanse.jobs.vertical.events import Missed
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.shares import ON_SHARES_FORMAT, Blend, Share
from hanse.jobs.vertical.statement import Statement
from hanse.jobs.vertical.validation import assessing
from hanse.jobs.vertical.validation.assessing import AssessedRows, Known, PartName, Ruler
from hanse.jobs.vertical.validation.samples import Banded
from hanse.net.channel import Channel
from hanse.privacy.settings import PrivacyBudget
from hanse.protocols.shares.arithmetic import Shares
from hanse.protocols.shares.computation import Computation
from hanse.training import reasons

Model = TypeVar("Model")


@dataclass(frozen=True)
class Results:
    """An audit is shown what a party is meant to get: its share, and the scored rows' totals."""

    share: Share
    totals: Doubles


class OnShares(VerticalAlgorithm[Model]):
    """A model's margins are its start, the label holder's own part, and a shared total."""

    total_is_the_others: ClassVar[bool]
    """The total is just what the feature holders add, so it serves as their one reason."""

    @staticmethod
    @abstractmethod
    def total(joint: Computation, share: Share, batch: Batch) -> Shares:
        """Give the shared part of the margins, as rows x outputs."""

    @staticmethod
    @abstractmethod
    def contributions(joint: Computation, share: Share, batch: Batch, lanes: Lanes) -> Shares:
        """Give what each lane adds to the shared part, as rows x outputs x lanes."""

    @staticmethod
    @abstractmethod
    def own_part(share: Share, values: Doubles) -> Doubles:
        """Give the part of the margins that the label holder can add in the clear."""

    @staticmethod
    @abstractmethod
    def local_margins(share: Share, features: Sequence[Feature], values: Doubles) -> Doubles:
        """Give the margins of the label holder's own model."""

    @abstractmethod
    def train(self, party: VerticalParty) -> None:
        """Run the training program, which is the same at every party."""

    def train_label_holder(self, party: VerticalParty) -> None:
        self.train(party)

    def train_feature_holder(self, party: VerticalParty) -> None:
        self.train(party)

    def disclose_noise(self, budget: PrivacyBudget, rows: int | None) -> Statement:
        raise InputError("[privacy] adds noise to sums that are opened, and shares open none.")

    def finish(
        self,
        party: VerticalParty,
        labels: Labels,
        share: Share,
        steps: int,
        local_metrics: dict[str, float],
        as_fitted: Labels | None = None,
    ) -> Doubles | None:
        """Score the model, calibrate its fallback and save it. Give the scored rows' totals.

        `local_metrics` are those of the label holder's own model. A fold's model is only scored,
        and opens no total. If the model was fitted with other weights than it is scored by, the
        fallback takes those.
        """
        joint = labels.loss.joint
        table = party.table
        *earlier, scored = assessing.parts(table)
        if party.is_fold:
            banded = self._banded(party, labels, share, scored, party.ruler, levels=[])
            if party.is_label_holder:
                party.assess(steps, {scored.name: banded})
            return None

        batch = Batch.scored(table)
        totals = scoring.opened(self.total, joint, share, batch)
        party.context.notice(Results(share, totals))
        margins = self._margins(party, share, scored, totals)
        ruler = Ruler.of(party.job, table, margins) if party.is_label_holder else None
        known = {scored.name: margins, **self._earlier(party, labels, share, earlier, ruler)}
        fitted = self._blends(party, as_fitted or labels, share)
        if not party.is_label_holder:
            party.save(share)
            party.label_holder.send(ShareSaved())
            return totals

        party.assess(steps, known, share.points)
        party.save(replace(share, blends=fitted))
        party.context.emit(Missed(share.keeper, local_metrics))
        for holder in party.feature_holders.values():
            holder.receive(ShareSaved)
        party.context.emit(Compared(party.name, local_metrics))
        return totals

    def _earlier(
        self,
        party: VerticalParty,
        labels: Labels,
        share: Share,
        parts: list[AssessedRows],
        ruler: Ruler | None,
    ) -> Known:
        """Open what the job allows of the scores of the training and validation rows."""
        settings = party.job.validation_settings
        levels = assessing.levels(party.job, party.table)
        known: dict[PartName, Doubles | Banded] = {}
        if not settings.curves:
            return known
        for part in parts:
            if settings.open_scores:
                batch = Batch.whole(
                    party.table.features, party.table.values[:, part.rows], part.join
                )
                totals = scoring.opened(self.total, labels.loss.joint, share, batch)
                known[part.name] = self._margins(party, share, part, totals)
            else:
                known[part.name] = self._banded(party, labels, share, part, ruler, levels)
        return known

    def _banded(
        self,
        party: VerticalParty,
        labels: Labels,
        share: Share,
        part: AssessedRows,
        ruler: Ruler | None,
        levels: list[float],
    ) -> Banded:
        """Count a part's rows by band. Only the label holder has a `ruler`."""
        batch = Batch.whole(party.table.features, party.table.values[:, part.rows], part.join)
        totals = self.total(labels.loss.joint, share, batch)
        banding = Banding(party, labels, share, part, totals, self._clear_part(party, share, part))
        return banding.opened(ruler, levels)

    def _margins(
        self, party: VerticalParty, share: Share, part: AssessedRows, totals: Doubles
    ) -> Doubles:
        margins = totals + self._clear_part(party, share, part)
        return share.points.tied(margins) if share.points else margins

    def _clear_part(self, party: VerticalParty, share: Share, part: AssessedRows) -> Doubles:
        """Give what the label holder adds to some rows' totals, or at another party zeros."""
        if not party.is_label_holder:
            return np.zeros((part.join.rows, share.outputs))
        return np.asarray(self.own_part(share, party.table.values[:, part.rows]) + share.start)

    def _blends(self, party: VerticalParty, labels: Labels, share: Share) -> list[Blend]:
        sets = blends.sets_of_absent(share.feeders, share.outputs)
        if not sets:
            return []
        party.context.emit(Began("Calibrating the fallback"))
        joint = labels.loss.joint
        features = party.table.features
        join = party.table.training_join
        rows = blends.sample(party.job.seed, join.rows, share.outputs)
        values = party.table.values[:, : party.table.training]
        local = own = np.zeros((len(rows), share.outputs))
        if party.is_label_holder:
            local = self.local_margins(share, features, values[:, rows])
            own = self.own_part(share, values[:, rows]) / share.unit
        fitted = []
        for absent in sets:
            known = np.full(values.shape[1], party.name not in absent)
            lacking = {name: np.ones(join.rows, bool) for name in absent}
            added = self.total(joint, share, Batch(features, values, known, join, lacking))[rows]
            added += joint.input(joint.first, as_margins(own), added.shape)
            fitted.append(blends.fit(labels, absent, rows, local, added, party.job.is_monotone))
        return fitted

    @classmethod
    def score_label_holder(cls, share: Share, request: ScoringRequest) -> Scores:
        totals = np.zeros((len(request), share.outputs))
        if plan := scoring.lead(share, request):
            for rows, batch in zip(plan.rows, plan.batches, strict=True):
                totals[rows] = scoring.opened(cls.total, plan.joint, share, batch)
        added = totals + cls.own_part(share, request.values)
        scores = Scores(added + share.start, request.counted(share))
        lacking = np.flatnonzero(~scores.parties.all(axis=1))
        if len(lacking):
            local = cls.local_margins(share, request.features, request.values[:, lacking])
            blends.fall_back(share, scores, lacking, local)
        given = cls._reasons(share, request, plan, scores, totals) if request.reasons else {}
        present = request.present(share.feature_holders)
        return Scores(scores.margins, scores.parties & present, given)

    @classmethod
    def _reasons(
        cls,
        share: Share,
        request: ScoringRequest,
        plan: Scoring | None,
        scores: Scores,
        totals: Doubles,
    ) -> dict[str, Array]:
        """Give the columns of reasons. They are ranked on shares only if some are not known."""
        assert share.alone
        harmful = reasons.harmful(share.schema.task, scores.margins)
        of_local, of_joint = (
            harmful * one[:, None] for one in blends.weights(share, scores.parties)
        )
        inputs = request.features, request.values
        own = reasons.harms(of_local, contributions.of_local(share, share.alone, *inputs))
        own += reasons.harms(of_joint, contributions.of_local(share, share, *inputs))
        lanes = plan and Lanes.agreed(plan.joint, share, request.link.reason_detail)
        if not (plan and lanes and cls._ranks_on_shares(lanes)):
            own[:, -1] = (of_joint * totals).sum(axis=1)
            return reasons.columns(contributions.names(share), reasons.ranked(own, request.reasons))

        chosen = np.empty((len(request), request.reasons), np.int64)
        for rows, batch in zip(plan.rows, plan.batches, strict=True):
            shared = cls.contributions(plan.joint, share, batch, lanes)
            harms = ranking.harms(
                plan.joint, share, batch, lanes, shared, of_joint[rows], own[rows, :-1]
            )
            chosen[rows] = ranking.greatest(plan.joint, harms, plan.reasons)
        return reasons.columns(lanes.names, chosen)

    @classmethod
    def _ranks_on_shares(cls, lanes: Lanes) -> bool:
        return not (lanes.together and cls.total_is_the_others)

    @classmethod
    def score_feature_holder(
        cls,
        share: Share,
        link: ScoringLink,
        label_holder: Channel,
        features: Sequence[Feature],
        values: Doubles,
    ) -> None:
        plan = scoring.follow(share, link, label_holder, features, values)
        if not plan:
            return
        joint = plan.joint
        for batch in plan.batches:
            scoring.opened(cls.total, joint, share, batch)
        if not plan.reasons:
            return
        lanes = Lanes.agreed(joint, share, link.reason_detail)
        if not cls._ranks_on_shares(lanes):
            return
        for batch in plan.batches:
            shared = cls.contributions(joint, share, batch, lanes)
            harms = ranking.harms(joint, share, batch, lanes, shared, None, None)
            ranking.greatest(joint, harms, plan.reasons)


def new_share(party: VerticalParty, steps: Sequence[Step], labels: Labels, **parts: Any) -> Share:
    """Make a party's share of a model that was trained on shares."""
    return party.new_share(
        steps, ON_SHARES_FORMAT, keeper=party.job.keeper, outputs=labels.outputs, **parts
    )
