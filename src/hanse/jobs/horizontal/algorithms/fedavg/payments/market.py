"""The coordinator's side of contracts: who has signed which, and how many a round can pay."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from hanse.aggregation.aggregator import ATTEMPTS, Aggregator
from hanse.core.arrays import Doubles
from hanse.core.errors import InputError
from hanse.incentives import money
from hanse.incentives.menu import Contract
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracted import Contracted, Menu, Pick
from hanse.jobs.horizontal.algorithms.fedavg.payments.report import Offered
from hanse.net.channel import gather


@dataclass
class Market:
    recipe: Contracted
    cohort: Aggregator
    signed: dict[str, Contract] = field(default_factory=dict)
    _picks: dict[str, Pick] = field(default_factory=dict)
    _open: bool = False

    def offer(self) -> None:
        """To those who have not picked. The first time, it waits for any that are away."""
        for _ in range(1 if self._open else ATTEMPTS):
            if not (unasked := set(self.cohort.names) - self._picks.keys()):
                break
            here = self.cohort.present((set() if self._open else unasked).issubset)
            if not here & unasked:
                break
            self._ask(sorted(here & unasked))
        self._open = True
        if not self.signed:
            for name in sorted(set(self.cohort.names) - self._picks.keys()):
                self.cohort.need(name, "has yet to pick a contract")
            raise InputError(
                "Nobody has signed: at the members' own prices, no contract pays for the privacy "
                "that it takes. Raise incentives.privacy_price or incentives.prices."
            )

    def room(self, barred: Collection[str]) -> int:
        """How many the budget can pay, whoever is drawn."""
        pays = sorted((one.pay for n, one in self.signed.items() if n not in barred), reverse=True)
        return sum(cost <= money.exact(self.recipe.terms.budget) for cost in accumulate(pays))

    def clarity(self, names: Sequence[str]) -> Doubles:
        """In proportion to the inverse of each one's noise."""
        return np.array([self.signed[name].rho * self._picks[name].batch ** 2 for name in names])

    def _ask(self, names: list[str]) -> None:
        recipe, site = self.recipe, self.recipe.site
        channels = {name: site.channels[name] for name in names}
        for name in names:
            channels[name].send(Menu(recipe.menu_for(name)))
        for name, pick in gather(channels, Pick):
            offered, self._picks[name] = recipe.menu_for(name), pick
            channels[name].require((pick.place or 0) < len(offered), "its pick is not on the menu")
            if pick.place is not None:
                self.signed[name] = offered[pick.place]
        site.emit(Offered(recipe.menu, len(self.signed)))
