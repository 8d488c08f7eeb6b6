"""Keys that last as long as the run, since its checkpoints are encrypted under them.

Under `paillier` every member has one Paillier key for sums, and one AES key for the model. Under
`ckks` the key holder alone has the secret. The coordinator keeps only the last of what is public.
"""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from gmpy2 import mpz

from hanse.aggregation.protections import CKKS_INPUTS, CKKS_PRECISIONS, Ckks, Paillier
from hanse.core import storage
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.crypto import paillier, stream
from hanse.data.schema import Schema
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import RoleContext
from hanse.net import wire
from hanse.net.channel import broadcast
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation import dealing
from hanse.training import global_model

_FILE, _NONCE_BYTES = "keys.safetensors", 12


class Deal(Message, frozen=True):
    inputs: Annotated[int, msgspec.Meta(ge=1)]
    bits: int  # of CKKS_PRECISIONS


class _Header(storage.Stored, frozen=True, kw_only=True):
    rounds: int
    bits: int


@dataclass(frozen=True, repr=False)
class Keys:
    public: list[bytes]
    secret: bytes
    rounds: int
    bits: int

    @classmethod
    def load(cls, folder: Path) -> "Keys":
        if not (folder / _FILE).exists():
            raise InputError(f"{folder / _FILE} is missing, and the run cannot go on without it.")
        header, tensors = storage.read_tensors(folder / _FILE, _Header)
        *public, secret = (tensors[str(at)].tobytes() for at in range(len(tensors)))
        return cls(public, secret, header.rounds, header.bits)

    def save(self, folder: Path) -> None:
        parts = enumerate([*self.public, self.secret])
        tensors = {str(at): np.frombuffer(part, np.uint8) for at, part in parts}
        storage.write_tensors(folder / _FILE, _Header(rounds=self.rounds, bits=self.bits), tensors)

    def paillier_public(self) -> paillier.PublicKey:
        return paillier.PublicKey(mpz.from_bytes(self.public[-1]))

    def paillier_private(self) -> paillier.PrivateKey:
        return paillier.PrivateKey(*map(mpz.from_bytes, self._parts()[:3]))

    def seal(self, plain: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + AESGCM(self._parts()[3]).encrypt(nonce, plain, None)

    def unseal(self, sealed: bytes) -> bytes:
        nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return AESGCM(self._parts()[3]).decrypt(nonce, rest, None)
        except InvalidTag:
            raise ValueError("its model was not sealed by a member") from None

    def _parts(self) -> tuple[bytes, ...]:
        parts: tuple[bytes, ...] = wire.unpack(self.secret, tuple[bytes, bytes, bytes, bytes])
        return parts


def dealer(job: Horizontal, site: RoleContext) -> str:
    return job.key_holder(site.identity.roster.keys() - {COORDINATOR})


def survives(job: Horizontal, schema: Schema, parties: int, steps: int, bits: int) -> bool:
    """Whether rounding under `ckks` moves a member's part of a round by under a twentieth."""
    from hanse.crypto.lattices import ckks

    curvature = 1 if schema.task == "regression" else 1 / 4  # along a standardised input
    pull = min(1, global_model.descent(job, schema, 1, "").learning_rate * curvature * steps)
    return pull / job.cohort(parties) > 20 * ckks.rounding(schema.size + 2, bits)


def relay(site: RoleContext, job: Horizontal, schema: Schema) -> None:
    """The coordinator's side."""
    if not job.has_keys:
        return
    if isinstance(job.protection, Ckks) and schema.size > CKKS_INPUTS:
        raise InputError(
            f"The columns and their categories make {schema.size:,} inputs, and under ckks the "
            f'limit is {CKKS_INPUTS}. Leave some out, or set protection.kind = "paillier".'
        )
    holder, bits = dealer(job, site), 0
    if isinstance(job.protection, Ckks):
        lasting = [bits for bits, most in CKKS_PRECISIONS.items() if job.training.rounds <= most]
        fine = (bits for bits in lasting if survives(job, schema, len(site.channels), 1, bits))
        bits = next(fine, lasting[-1])
    broadcast(site.channels.values(), Deal(schema.size, bits))
    keys = Keys(dealing.relay(site.channels, holder)[-1:], b"", job.training.rounds, bits)
    site.channels[holder].require(keys.public, "it dealt no key")
    if isinstance(job.protection, Paillier):
        with site.channels[holder].blamed():
            bits = keys.paillier_public().n.bit_length()
        site.channels[holder].require(bits == job.protection.key_bits, "its key has another length")
    keys.save(site.folder)


def take(site: RoleContext, job: Horizontal) -> None:
    """A member's side."""
    if not job.has_keys:
        return
    coordinator, rounds, own = site.channels[COORDINATOR], job.training.rounds, []
    inputs, bits = msgspec.structs.astuple(coordinator.receive(Deal))

    def make() -> tuple[list[bytes], bytes]:
        if isinstance(job.protection, Paillier):
            key = paillier.PrivateKey.generate(job.protection.key_bits)
            *parts, modulus = (
                key.public.to_bytes([n]) for n in (key.p, key.q, key.base, key.public.n)
            )
            return [modulus], msgspec.msgpack.encode([*parts, stream.new_seed()])
        from hanse.crypto.lattices import ckks

        sound = inputs <= CKKS_INPUTS and rounds <= CKKS_PRECISIONS.get(bits, 0)
        coordinator.require(sound, "its model is too wide, or too fine")
        scheme = ckks.scheme(rounds, inputs + 2, bits)
        secret, public, rotations = scheme.generate()
        own.append(secret)
        start = scheme.encrypt(scheme.load("PublicKey", public), np.eye(inputs + 2)[-1])
        return [public, rotations, ckks.write(start)], b""

    public, shared = dealing.take(coordinator, site.identity, dealer(job, site), make)
    Keys(public, own[0] if own else shared, rounds, bits).save(site.folder)
