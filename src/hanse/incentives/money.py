"""Amounts of money are decimals, exact to a millionth of whatever unit the parties agree on."""

from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal
from fractions import Fraction

UNIT = Decimal("0.000001")


def exact(number: float) -> Decimal:
    """Convert a float as a person would write it: 0.1, and not 0.1000000000000000055."""
    return Decimal(repr(float(number)))


def floor(amount: float) -> Decimal:
    """Round an amount down to a whole number of `UNIT`."""
    return exact(amount).quantize(UNIT, ROUND_FLOOR)


def share_out(budget: float, values: Mapping[str, float]) -> dict[str, Decimal]:
    """Divide a budget in proportion to the values that are above zero.

    If there are any, the shares add up to the budget, since what rounding leaves goes to the
    largest remainders.
    """
    claims = {name: Fraction(max(value, 0)) for name, value in values.items()}
    total = sum(claims.values())
    units = int(floor(budget) / UNIT) if total else 0
    quotas = {name: units * claim / (total or 1) for name, claim in claims.items()}
    shares = {name: int(quota) for name, quota in quotas.items()}
    left_over = units - sum(shares.values())
    by_remainder = sorted(quotas, key=lambda name: -(quotas[name] % 1))
    for name in by_remainder[:left_over]:
        shares[name] += 1
    return {name: share * UNIT for name, share in shares.items()}
