"""Who learns what in a swarm."""

from collections.abc import Iterator

from hanse.core.errors import listing
from hanse.disclosure import SERVED, UNAUDITED, Disclosure, Fact, View
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.settings import Swarm
from hanse.ledger.shared import quorum


def disclose(job: Swarm, graph: Graph) -> Disclosure:
    job.check_hidden(graph)
    unmasked = [peer for peer in graph.peers if not job.fewest_masked(graph, peer)]
    has_masks = len(unmasked) < len(graph.peers)
    exposed = sorted({name for peer in unmasked for name in graph.neighbours[peer]})
    headline = _headline(job, has_masks, len(exposed))
    warnings = []
    if unmasked and job.is_masked:
        warnings.append(
            f"The models of {listing(exposed)} go in the clear to {listing(unmasked)}, which have "
            "too few neighbours for masks."
        )
    if job.privacy:
        headline += f" Noise protects each row, with {job.privacy}."
        warnings += job.privacy.cautions(0)
    return Disclosure(
        job=_purpose(job, graph),
        protection="masked" if has_masks else "none",
        headline=headline,
        views=[_peer(job, has_masks, bool(unmasked))],
        limits=list(_limits(job, len(graph.peers), has_masks)),
        warnings=warnings,
    )


def _purpose(job: Swarm, graph: Graph) -> str:
    degrees = [len(names) for names in graph.neighbours.values()]
    least, most = min(degrees), max(degrees)
    each = f"{least} to {most}" if most > least else f"{least}"
    return (
        f"{len(degrees)} peers train one model ({job.model.kind}), each with {each} of the others."
    )


def _headline(job: Swarm, has_masks: bool, exposed: int) -> str:
    if not job.is_masked:
        return "NO PROTECTION: each peer sees its neighbours' models, in the clear."
    if not has_masks:
        return "NO PROTECTION: no peer has enough neighbours for masks to hide them."
    fewest = job.fewest_in_a_sum
    masked = f"Masked: a peer gets its neighbours' models only as a sum over at least {fewest}."
    return f"{masked} But {exposed} send theirs in the clear." if exposed else masked


def _peer(job: Swarm, has_masks: bool, has_clear_models: bool) -> View:
    learns = [
        Fact(
            "From each peer: its column names, and which it fills. Of text columns and the label: "
            f"each value that has {2 * job.min_rows} rows (and, for a column, two peers), and the "
            "counts of the rest without their names.",
            ("Flood",),
        ),
        Fact(
            "Over all peers: row counts, and each numeric column's mean, deviation and count of "
            "values. Which classes are each at one peer alone.",
            ("Seed",),
        ),
        Fact(
            "The ledger: who took part in each round, whose models each took, and their hashes.",
            ("Here", "Call", "Branch", "Result", "Outcome", "Gossip", "Committed", "Pass"),
        ),
    ]
    assumes = [
        "Peers follow the protocol. One that lies about the round can make the others skip some.",
        "Not all of a peer's neighbours collude, or they could read its own statistics.",
    ]
    if job.cross_checks and not job.privacy:
        stopped = (
            "If a peer stops because its columns differ from the others', whether it is surely "
            "the odd one. Not the column, or how it differs."
        )
        learns.append(Fact(stopped))
    if has_masks:
        summed = "In each round, the weighted sum of its neighbours' models."
        learns.append(Fact(summed, ("Hidden",)))
        assumes.append("No peer colludes with all but one of those in its sum.")
    if has_clear_models:
        learns.append(Fact("In each round, each neighbour's model.", ("Plain",)))
    return View("Each peer", learns, ["Any id, or any row as it is (but see the limits)."], assumes)


def _limits(job: Swarm, peers: int, has_masks: bool) -> Iterator[str]:
    if job.privacy:
        unprotected = "column names, and which of them a peer fills"
        if not job.noised_scales:
            unprotected += ", each column's mean and deviation"
        if job.choice:
            unprotected += ", and the rows that a peer holds out to choose by"
        yield job.privacy.meaning("one row")
        yield f"Each peer adds all of its own noise. Unprotected: {unprotected}."
    else:
        yield "Models have no noise. They can give away facts about rows, or the rows."
    if job.choice:
        yield "Choosing shuts out a model that does badly, but not one with a backdoor."
    if peers == 2:
        yield "Of two peers, the first can test guesses at the other's rare values."
    if has_masks:
        yield (
            "Sums are of few models, and each model is itself an average with the receiver's. Over "
            "the rounds, or where sums differ by one peer, a peer can work out much of a "
            "neighbour's updates. Masks hide less here than under a coordinator."
        )
    yield (
        f"A ledger entry stands once {quorum(peers)} of the {peers} have signed it, and "
        "a peer that is seen to sign two versions is exposed. That is all the consensus there is. "
        "Each peer checks every signature in an entry before it stores it."
    )
    yield SERVED
    yield UNAUDITED
