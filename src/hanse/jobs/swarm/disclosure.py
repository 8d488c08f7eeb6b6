"""Who learns what in a swarm."""

from hanse.core.errors import listing
from hanse.disclosure import SERVED, UNAUDITED, Disclosure, Fact, View
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.settings import Masked, Swarm


def disclose(job: Swarm, graph: Graph) -> Disclosure:
    job.check_hidden(graph)
    peers, degrees = len(graph.peers), [len(names) for names in graph.neighbours.values()]
    clear = [peer for peer in graph.peers if not job.masks(graph, peer)]
    learns = [
        Fact(
            "From each peer: its column names, and which it fills. Of text columns and the label: "
            f"each value that has {2 * job.protection.min_rows} rows (and, for a column, two "
            "peers), and the counts of the rest without their names.",
            ("Flood",),
        ),
        Fact(
            "Over all peers: row counts, and each numeric column's mean and deviation.", ("Seed",)
        ),
        Fact(
            "The ledger: who took part in each round, whose models each took, and their hashes.",
            ("Here", "Call", "Gossip", "Pass"),
        ),
    ]
    assumes = [
        "Peers follow the protocol. One that lies about the round can make the others skip some.",
        "Not all of a peer's neighbours collude, or they could read its own statistics.",
    ]
    limits = [
        f"A ledger entry stands once {2 * peers // 3 + 1} of the {peers} have signed it, and "
        "a peer that signs two versions is exposed. That is all the consensus there is.",
        SERVED,
        UNAUDITED,
    ]
    headline, warnings = "NO PROTECTION: each peer sees its neighbours' models, in the clear.", []
    if len(clear) < peers:
        fewest = job.fewest_in_a_sum
        headline = (
            f"Masked: a peer gets its neighbours' models only as a sum over at least {fewest}."
        )
        learns.append(
            Fact("In each round, the weighted sum of its neighbours' models.", ("Hidden",))
        )
        assumes.append("No peer colludes with all but one of those in its sum.")
        limits[:0] = [
            "Sums are of few models, and each model is itself an average with the receiver's. Over "
            "the rounds, or where sums differ by one peer, a peer can work out much of a "
            "neighbour's updates. Masks hide less here than under a coordinator."
        ]
    if clear:
        learns.append(Fact("In each round, each neighbour's model.", ("Plain",)))
    if clear and isinstance(job.protection, Masked):
        exposed = sorted({name for peer in clear for name in graph.neighbours[peer]})
        headline += f" But {len(exposed)} send theirs in the clear."
        if len(clear) == peers:
            headline = "NO PROTECTION: no peer has enough neighbours for masks to hide them."
        warnings.append(
            f"The models of {listing(exposed)} go in the clear to {listing(clear)}, which have too "
            "few neighbours for masks."
        )
    if peers == 2:
        limits.insert(0, "Of two peers, the first can test guesses at the other's rare values.")
    if job.choice:
        limits.insert(0, "Choosing shuts out a model that does badly, but not one with a backdoor.")
    if privacy := job.privacy:
        headline += f" Noise protects each row, with {privacy}."
        unprotected = "column names, and which of them a peer fills"
        unprotected += ", each column's mean and deviation" * (privacy.scales == "exact")
        unprotected += ", and the rows that a peer holds out to choose by" * bool(job.choice)
        own_noise = f"Each peer adds all of its own noise. Unprotected: {unprotected}."
        limits[:0] = [privacy.meaning("one row"), own_noise]
        warnings += privacy.cautions(0)
    else:
        limits[:0] = ["Models have no noise. They can give away facts about rows, or the rows."]
    size = f"{min(degrees)}" + f" to {max(degrees)}" * (max(degrees) > min(degrees))
    purpose = f"{peers} peers train one model ({job.model.kind}), each with {size} of the others."
    view = View("Each peer", learns, ["Any id, or any row as it is (but see the limits)."], assumes)
    protection = "none" if len(clear) == peers else "masked"
    return Disclosure(purpose, protection, headline, [view], limits, warnings)
