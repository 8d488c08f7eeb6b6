"""Looks up the data sets that a job names among those that the local file registers."""

from collections.abc import Mapping
from dataclasses import replace

from hanse.core.errors import as_key, listing, suggestion
from hanse.core.settings import COORDINATOR
from hanse.data.exports import Absent, ReadOptions, located
from hanse.data.sources import Source
from hanse.kind import Inputs, Job
from hanse.machine import RegisteredData


def key(party: str) -> str:
    """Give the dotted key by which a job names a party's data set."""
    return f"{COORDINATOR}.dataset" if party == COORDINATOR else f"parties.{party}.dataset"


def bound(job: Job, inputs: Inputs, registered: Mapping[str, RegisteredData]) -> Inputs:
    """Give each party that names a data set its rows, unless it has been given others.

    A name that cannot be looked up is an error only once its rows are read, so that a job can be
    explained without them. A party that only tests takes the data set's `test`, or else its `data`.
    """
    data = dict(inputs.data)
    test = dict(inputs.test)
    options = dict(inputs.options)
    option_keys = {}
    wanted = {
        party: name
        for party, name in job.datasets().items()
        if party not in (data if job.trains_at(party) else test)
    }
    for party, name in wanted.items():
        trains = job.trains_at(party)
        rows = data if trains else test
        if reason := _why_absent(party, wanted, inputs, registered):
            if inputs.plays(party) or not trains:
                rows[party] = Absent(reason)
            continue
        found = registered[name]
        path = found.data if trains else found.test or found.data
        lacking = Absent(f"The data set {name!r} has only test rows. Set datasets.{name}.data.")
        rows[party] = located(path, inputs.local_folder) if path else lacking
        if trains and found.test and job.tests_at(party):
            test.setdefault(party, located(found.test, inputs.local_folder))
        option_keys[party] = _option_keys(name, options.get(party))
        if (own := ReadOptions.merged(found, options.get(party))) != ReadOptions():
            options[party] = own
    return replace(inputs, data=data, test=test, options=options, option_keys=option_keys)


def to_predict(job: Job, inputs: Inputs) -> dict[str | None, Source]:
    """Give the rows of the data set that the party played here names for a joint prediction."""
    party = inputs.party
    if not (party and party in job.datasets() and job.brings_rows_to_predict(party)):
        return {}
    return {party: (inputs.data if job.trains_at(party) else inputs.test)[party]}


def _option_keys(dataset: str, of_party: ReadOptions | None) -> dict[str, str]:
    """Give the data set's key for each way of reading that the party's own table leaves to it."""
    names = ReadOptions.__struct_fields__
    unset = (name for name in names if getattr(of_party, name, None) is None)
    return {name: f"datasets.{as_key(dataset)}.{name}" for name in unset}


def _why_absent(
    party: str, wanted: Mapping[str, str], inputs: Inputs, registered: Mapping[str, RegisteredData]
) -> str | None:
    """Say why a party's data set is not to be had on this machine, if it is not."""
    name = wanted[party]
    if not inputs.plays(party):
        return f"The data set {name!r} of {party} is on another machine."
    if name not in registered:
        advice = "Register it under [datasets] in a file, and give that as --local."
        advice = suggestion(name, registered) if registered else advice
        return f"{key(party)} is {name!r}, and the local file has no such data set. {advice}"
    sharing = [other for other in wanted if wanted[other] == name and inputs.plays(other)]
    if len(sharing) > 1:
        return (
            f"{listing(sharing)} all name the data set {name!r}, and on one machine would have "
            "the same rows. Play one of them with --as, or give each its data under "
            "[parties.NAME] in the local file."
        )
    return None
