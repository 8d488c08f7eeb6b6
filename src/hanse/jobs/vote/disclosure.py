"""Who learns what in a vote."""

from collections.abc import Iterator

from hanse.disclosure import UNAUDITED, Disclosure, Fact, View
from hanse.jobs import bookkeeping
from hanse.jobs.vote import noise
from hanse.jobs.vote.settings import VoteRules

_FOLLOW = "The others follow the protocol. Nothing checks that a ballot holds just one vote."


def disclose(rules: VoteRules) -> Disclosure:
    voters = len(rules.weights)
    job = f"{voters} parties, each with a model of its own, vote on the rows of {rules.asker}."
    headline = "Secret ballot: the asker learns only the winning class. Voters see the query rows."
    if rules.privacy:
        headline += f" Noise protects each voter, with {rules.privacy}."
    views = [_asker(rules), _voter(rules), _talliers(rules)]
    return Disclosure(job, "ballot", headline, views, list(_limits(rules)), list(_warnings(rules)))


def _asker(rules: VoteRules) -> View:
    ties = "A tie goes to the class in which the voters have the most confidence."
    if rules.privacy:
        ties = "The noise breaks ties."
    return View(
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
        [_FOLLOW],
    )


def _voter(rules: VoteRules) -> View:
    first, second = rules.talliers
    return View(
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
        [f"{first} and {second} do not collude. Together they could read every ballot."],
    )


def _talliers(rules: VoteRules) -> View:
    first, second = rules.talliers
    return View(
        f"The talliers, {first} and {second}",
        [
            Fact(
                "Who voted, and on how many rows. A share of each ballot, which alone is random.",
                ("Convene", "Box", "Introduction", "Passed"),
            )
        ],
        ["A ballot, a confidence, a count or an answer.", "The query rows, unless it votes too."],
        [_FOLLOW],
    )


def _limits(rules: VoteRules) -> Iterator[str]:
    if privacy := rules.privacy:
        yield privacy.meaning("one voter's ballots")
        yield (
            f"With {privacy}, all {privacy.answers:,} answers that the job allows are about as "
            "likely whatever any one voter had cast. That holds against the asker with one "
            "tallier. Unprotected: each voter's common classes, unless the job lists them."
        )
    else:
        yield (
            f"A vote counts with as few as {rules.fewest} voters. An asker that repeats a query "
            "without one of them, or that votes itself, learns of ballots where the count is "
            "close, and of the others' confidence where it ties."
        )
        yield "A model that fails on a row abstains, which can tell on its own rows."
    yield "With enough queries the asker can train a model that copies the vote."
    yield (
        "The talliers' exchange rests on an elliptic curve, inside a tunnel that would withstand a "
        "large quantum computer. One of them that had such a computer could read the counts."
    )
    yield UNAUDITED


def _warnings(rules: VoteRules) -> Iterator[str]:
    total = sum(rules.weights.values())
    if 2 * max(rules.weights.values()) >= total:
        yield "One voter has half of the weight or more, so the answers show its ballots."
    if not rules.privacy:
        return
    yield from rules.privacy.cautions(len(rules.weights))
    scale = noise.scale(rules)
    if scale > total / 4:
        yield (
            f"Noise of about {scale:,.0f} votes drowns a count of {total:,}. Lower "
            "privacy.answers, or raise privacy.epsilon."
        )
