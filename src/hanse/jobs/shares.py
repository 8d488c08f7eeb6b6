"""A model that is spread over parties, which each keep a share of it."""

from collections.abc import Mapping, Sequence

from hanse.core.errors import InputError, listing
from hanse.kind import Inputs


def played(inputs: Inputs, parties: Sequence[str], models: Mapping[str, str]) -> list[str]:
    """Give the parties that predict on this machine, and refuse missing or mismatched shares.

    For each party whose share is at hand, `models` names the model that it is a share of.
    """
    here = [inputs.party] if inputs.party else list(parties)
    if absent := [party for party in here if party not in models]:
        raise InputError(
            f"The share of {listing(absent)} is not here. Give the whole run's folder, "
            "or have each party predict with its own, with --job and --as."
        )
    if len({models[party] for party in here}) > 1:
        raise InputError("These shares are from different runs, and do not make one model.")
    return here
