"""A planned menu of contracts as text, so that the terminal and the page agree."""

from collections.abc import Mapping
from typing import Any

from hanse.results import figures
from hanse.results.sections import TextTable


def headline(plan: Mapping[str, Any]) -> str:
    return (
        f"Of the members, {plan['signers']:,} would sign, for at most "
        f"{figures.amount(plan['budget'])} a round. "
        f"With {plan['invited']:,} in each of {plan['rounds']:,} rounds, expect to pay "
        f"{figures.amount(plan['expected_cost'])}. The sum of their 1 / rho is {plan['noise']:.6g}."
    )


def groups(plan: Mapping[str, Any]) -> TextTable:
    """Give a row for each group of members that ask the same price."""
    headings = "Price", "Members", "Rho", "Pay", "Utility", "Epsilon"
    return TextTable(headings, [_row(group) for group in plan["groups"]])


def _row(group: Mapping[str, float]) -> list[str]:
    who = [figures.number(group["theta"]), f"{group['members']:,}"]
    if not group["rho"]:
        return [*who, "stays out", "", "", ""]
    money = figures.amount(group["pay"]), figures.amount(group["utility"])
    return [*who, f"{group['rho']:.5g}", *money, figures.epsilon(group["epsilon"])]
