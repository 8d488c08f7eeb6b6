"""What both the page and the terminal show of a run: its kind's sections, and reasons for doubt."""

from hanse.results import figures
from hanse.results.figures import Summary
from hanse.results.sections import Section, Wording
from hanse.runtime import kinds

# Noise that moves an accuracy by less than this does not show in two decimals.
_VISIBLE_NOISE = 0.005


def sections(summary: Summary) -> list[Section]:
    """Give the sections of the run's kind that have something to show."""
    return [one for one in kinds.named(summary["kind"]).sections if one.applies(summary)]


def wording(summary: Summary) -> Wording:
    return kinds.named(summary["kind"]).wording


def cautions(summary: Summary) -> list[str]:
    """Say what makes the figures that are shown less exact than they look."""
    said = [text for section in sections(summary) for text in section.cautions(summary)]
    if effect := effect_of_noise(summary, "these metrics"):
        said.append(f"{effect} Score the model on rows of your own, with hanse predict.")
    return said


def effect_of_noise(summary: Summary, metrics: str) -> str | None:
    """Say how far noise moves a run's metrics, if that shows. `metrics` is what to call them."""
    noise = (summary.get("scored_on") or {}).get("noise", 0)
    if swamped := figures.swamped(summary):
        titles = " and ".join(map(figures.title, swamped))
        return f"Noise swamps {metrics}: {titles}."
    return f"Noise moves {metrics} by about {noise:.2f}." if noise >= _VISIBLE_NOISE else None


def attackers(summary: Summary) -> list[str]:
    """Say how many parties the simulation made attack, if any."""
    hostile = [party for party in summary["parties"].values() if "attack" in party]
    if not hostile:
        return []
    said = f"The simulation had {len(hostile)} members attack by {hostile[0]['attack']}."
    if rates := [party["backdoor_success"] for party in hostile if "backdoor_success" in party]:
        said += f" The backdoor works on {sum(rates) / len(rates):.0%} of their marked rows."
    return [said]
