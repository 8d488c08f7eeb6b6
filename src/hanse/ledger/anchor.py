"""Anchors a ledger's head on an Ethereum-compatible chain, as the data of a transfer of no value.

That shows that the ledger had that head by a block's time, and which account said so. The chain
sees one hash. Only the node that the user names is spoken to, and its address is never stored: it
may hold a token, and a file from someone else must not choose whom we call.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from hanse.core import extras, storage
from hanse.core.errors import HanseError, InputError, RunError
from hanse.core.settings import Count
from hanse.ledger.entries import Hash

_FILE = "anchors.jsonl"
_MARK = b"hanse ledger "
_PATIENCE = 300  # An anchor waits this many seconds to be mined.
_OUTBID_PERCENT = 115  # Nodes replace a waiting transaction for 10 or 12.5 percent more.


class Anchor(storage.Stored, frozen=True, kw_only=True):
    """Records the transaction that holds the ledger's head after a number of entries."""

    chain: int
    transaction: Annotated[str, msgspec.Meta(pattern=r"\A0x[0-9a-f]{64}\Z")]
    entries: Count
    head: Hash


class NoProof(RunError):
    """An anchor neither confirms nor contradicts a ledger. Another anchor may do in its place."""


def journal(ledger: Path) -> storage.Journal[Anchor]:
    """Return the journal of anchors that lies beside a ledger."""
    return storage.Journal(ledger.with_name(_FILE), Anchor, durable=True)


def account(text: str, flag: str) -> str:
    """Check an account's address that was given with `flag`, and return it in lower case."""
    if not re.fullmatch(r"0x[0-9a-fA-F]{40}", text):
        raise InputError(f"{flag} must be an account: 0x and 40 hexadecimal digits.")
    return text.lower()


class Blockchain:
    """Writes and reads anchors through one node of a chain."""

    def __init__(self, url: str) -> None:
        if not re.match(r"https?://[^/\s]", url):
            raise InputError("--chain must be a node's address, such as http://127.0.0.1:8545.")
        extras.require("web3", "anchor", "An anchor")
        limit = sys.getrecursionlimit()
        from web3 import Web3
        from web3.middleware import ExtraDataToPOAMiddleware

        # Importing web3 raises the limit to 100,000. On Python 3.11, a deeply nested message or
        # file would then overflow the stack and kill the process, rather than be refused.
        sys.setrecursionlimit(limit)
        self._web3: Any = Web3(Web3.HTTPProvider(url, exception_retry_configuration=None))
        # Consortium chains use proof of authority, whose blocks need this.
        self._web3.middleware_onion.inject(ExtraDataToPOAMiddleware, layer=0)
        self._eth = self._web3.eth
        with _node_errors():
            self.id = int(self._eth.chain_id)

    def put(self, ledger: Path, hashes: list[str], key: Path, to: str | None) -> Anchor:
        """Send the last of the hashes to the chain, and wait until it is in a block."""
        from web3.exceptions import TimeExhausted

        sender = self._account(key)
        eth = self._eth
        with _node_errors():
            transfer = {
                "from": sender.address,
                "to": self._web3.to_checksum_address(to or sender.address),
                "data": _MARK + bytes.fromhex(hashes[-1]),
            }
            transfer |= {
                "gas": eth.estimate_gas(transfer),
                "gasPrice": eth.gas_price,
                "nonce": eth.get_transaction_count(sender.address, "pending"),
                "chainId": self.id,
            }
            if stuck := self._stuck(ledger, sender.address):
                outbid = stuck["gasPrice"] * _OUTBID_PERCENT // 100 + 1
                transfer |= {"nonce": stuck["nonce"], "gasPrice": max(transfer["gasPrice"], outbid)}
            sent = eth.send_raw_transaction(sender.sign_transaction(transfer).raw_transaction)
        anchor = Anchor(
            chain=self.id, transaction=sent.to_0x_hex(), entries=len(hashes), head=hashes[-1]
        )
        # Record it before waiting, since it may be mined after we have given up.
        journal(ledger).append(anchor)
        with _node_errors():
            try:
                eth.wait_for_transaction_receipt(sent, _PATIENCE, poll_latency=1)
            except TimeExhausted:
                raise RunError(
                    f"The anchor {anchor.transaction} is in no block after {_PATIENCE:g} s. It may "
                    "still be mined, which hanse verify --chain shows. Or anchor again, to replace "
                    "it at a higher price."
                ) from None
        return anchor

    def confirm(self, anchor: Anchor, hashes: list[str], sender: str | None) -> str:
        """Check an anchor against the chain, and return a sentence on what it proves.

        Raise `Damaged` if it contradicts the ledger, and `NoProof` if it was never mined or is
        another account's.
        """
        from web3.exceptions import TransactionNotFound

        name = f"The anchor {anchor.transaction}"
        with _node_errors():
            try:
                found = self._eth.get_transaction(anchor.transaction)
                block = self._eth.get_transaction_receipt(anchor.transaction)["blockNumber"]
            except TransactionNotFound:
                raise NoProof(f"{name} is in no block of this chain.") from None
            time = datetime.fromtimestamp(self._eth.get_block(block)["timestamp"], UTC)
        head = "".join(hashes[anchor.entries - 1 : anchor.entries])
        if not head or found["input"] != _MARK + bytes.fromhex(head):
            raise storage.Damaged(f"{name} is not of this ledger's entry {anchor.entries}.")
        if sender and found["from"].lower() != sender:
            raise NoProof(f"{name} is from {found['from']}, and not from {sender}.")
        return (
            f"Entry {anchor.entries} is anchored in block {block} of chain {self.id}, of "
            f"{time:%Y-%m-%d %H:%M} UTC, from {found['from']} to {found['to']}."
        )

    def _stuck(self, ledger: Path, sender: str) -> Any:
        """Return an earlier anchor of this ledger and account that still waits for a block, if any.

        An account's transactions are mined in order, so a new one must take its place.
        """
        from web3.exceptions import TransactionNotFound

        for anchor in reversed(journal(ledger).read()):
            if anchor.chain == self.id:
                with suppress(TransactionNotFound):
                    found = self._eth.get_transaction(anchor.transaction)
                    if found["blockNumber"] is None and found["from"] == sender:
                        return found
        return None

    def _account(self, key: Path) -> Any:
        try:
            with key.open("rb") as file:
                return self._eth.account.from_key(file.read(256).decode("utf-8-sig").strip())
        except OSError as error:
            raise InputError(f"Cannot read {key}: {error.strerror}.") from None
        except ValueError:
            raise InputError(
                f"{key} must hold the private key of an account on the chain, as 64 hexadecimal "
                "digits. It is not the key that hanse keygen writes."
            ) from None


@contextmanager
def _node_errors() -> Iterator[None]:
    """Turn any failure of a call to the node into a `RunError`.

    A node can answer anything, and web3.py has no one class for the errors that come of that.
    """
    try:
        yield
    except HanseError:
        raise
    except OSError as error:
        raise RunError(f"The chain's node did not answer ({type(error).__name__}).") from None
    except Exception as error:
        raise RunError(f"The chain's node refused: {str(error)[:200]!r}") from None
