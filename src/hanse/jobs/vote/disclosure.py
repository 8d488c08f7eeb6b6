"""Who learns what in a vote."""

from hanse.disclosure import UNAUDITED, Disclosure, Fact, View
from hanse.jobs import bookkeeping
from hanse.jobs.vote import noise
from hanse.jobs.vote.settings import VoteRules


def disclose(rules: VoteRules) -> Disclosure:
    first, second = rules.talliers
    voters = len(rules.weights)
    apart = f"{first} and {second} do not collude. Together they could read every ballot."
    follow = "The others follow the protocol. Nothing checks that a ballot holds just one vote."
    ties = "A tie goes to the class in which the voters have the most confidence."
    if rules.privacy:
        ties = "The noise breaks ties."
    asker = View(
        f"The asker, {rules.asker}",
        [
            Fact(f"The winning class for each row. {ties}", ("Half",)),
            Fact(
                "Who voted, and the classes that each has in ten rows, unless the job lists them.",
                ("Classes", "Ballot", "BreakOff"),
            ),
            Fact(
                "The lengths of what the talliers send each other.",
                ("Key", "Introduction", "Passed"),
            ),
            bookkeeping.KEPT,
        ],
        [
            "A ballot, a confidence, a count, the winner's margin, or word of a tie.",
            "A model, or a row that one was trained on.",
        ],
        [follow],
    )
    voter = View(
        "Each voter",
        [
            Fact(
                "THE QUERY ROWS, in the clear, but for any id, label and ignored columns.",
                ("Query",),
            ),
            Fact("The classes.", ("AskClasses", "Agreed")),
            bookkeeping.COPIED,
        ],
        ["The answers, another's ballots, or another's model."],
        [apart],
    )
    tallier = View(
        f"The talliers, {first} and {second}",
        [
            Fact(
                "Who voted, and on how many rows. A share of each ballot, which alone is random.",
                ("Convene", "Box", "Introduction", "Passed"),
            )
        ],
        ["A ballot, a confidence, a count or an answer.", "The query rows, unless it votes too."],
        [follow],
    )
    limits = [
        f"A vote counts with as few as {rules.fewest} voters. An asker that repeats a query "
        "without one of them, or that votes itself, learns of ballots where the count is close, "
        "and of the others' confidence where it ties.",
        "With enough queries the asker can train a model that copies the vote.",
        "The talliers' exchange rests on an elliptic curve, inside a tunnel that would withstand a "
        "large quantum computer. One of them that had such a computer could read the counts.",
        UNAUDITED,
    ]
    headline = "Secret ballot: the asker learns only the winning class. Voters see the query rows."
    weights = sorted(rules.weights.values())
    warnings = []
    if 2 * weights[-1] >= sum(weights):
        warnings.append(
            "One voter has half of the weight or more, so the answers show its ballots."
        )
    if not rules.privacy:
        limits.insert(1, "A model that fails on a row abstains, which can tell on its own rows.")
    if privacy := rules.privacy:
        headline += f" Noise protects each voter, with {privacy}."
        limits[0] = (
            f"With {privacy}, all {privacy.answers:,} answers that the job allows are about as "
            "likely whatever any one voter had cast. That holds against the asker with one "
            "tallier. Unprotected: each voter's common classes, unless the job lists them."
        )
        limits.insert(0, privacy.meaning("one voter's ballots"))
        warnings += privacy.cautions(voters)
        scale = noise.scale(rules)
        if scale > sum(weights) / 4:
            warnings.append(
                f"Noise of about {scale:,.0f} votes drowns a count of {sum(weights):,}. Lower "
                "privacy.answers, or raise privacy.epsilon."
            )
    job = f"{voters} parties, each with a model of its own, vote on the rows of {rules.asker}."
    return Disclosure(job, "ballot", headline, [asker, voter, tallier], limits, warnings)
