"""`[protection]` and `[alignment]`, in jobs whose parties have different columns."""

from typing import Literal

from hanse.core.settings import Choice, Settings
from hanse.preparation.settings import Unprotected
from hanse.protocols.product import engines
from hanse.protocols.psi.intersection import Method

MATCHING = {
    "dh": "Diffie-Hellman",
    "auto": "Diffie-Hellman, or for large tables by oblivious transfer",
    "kkrt": "oblivious transfer",
    "rsa": "blind RSA signatures",
}


class Alignment(Settings, frozen=True):
    kind: Method = "auto"


class Paillier(Choice, frozen=True, tag="paillier"):
    key_bits: Literal[2048, 3072] = 2048


class Lattice(Choice, frozen=True, tag="lattice"):
    """The lattice engine, which has no keys to set."""


Protection = Paillier | Lattice | Unprotected


def engine(protection: Protection) -> engines.Engine:
    if isinstance(protection, Paillier):
        return engines.paillier(protection.key_bits)
    return engines.lattice() if isinstance(protection, Lattice) else engines.clear()


def cipher_name(protection: Protection) -> str:
    if isinstance(protection, Paillier):
        return f"{protection.key_bits}-bit Paillier"
    return "the lattice engine, which is unaudited"
