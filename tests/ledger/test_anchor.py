"""Against py-evm, a real chain, behind a node's JSON-RPC on loopback."""

import json
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

import hanse
from hanse import InputError, RunError
from hanse.ledger import anchor
from tests.federation import free_address
from tests.support import CLEAR, clinics, simulate, strip_checksums


@pytest.fixture
def node(monkeypatch):
    limit = sys.getrecursionlimit()  # The chain raises it, which later tests must not inherit.
    from web3 import EthereumTesterProvider, Web3

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    chain = Web3(EthereumTesterProvider(), middleware=[])

    class Node(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                answer = chain.manager._make_request(asked["method"], asked["params"])
            except Exception as error:
                answer = {"error": {"code": -32000, "message": str(error)}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(Web3.to_json({**answer, "jsonrpc": "2.0", "id": asked["id"]}).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Node) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", chain
        server.shutdown()
    sys.setrecursionlimit(limit)


def test_a_head_is_anchored_and_no_other_ledger_passes_for_it(node):
    (url, chain), (summary, _) = node, simulate(clinics(), CLEAR, out="run")
    payer, other = chain.eth.accounts[:2]
    Path("funded").write_text(f"0x{1:064x}\n"), Path("empty").write_text(f"{999:064x}")
    with pytest.raises(RunError, match="has no anchor"):
        hanse.verify("run", chain=url)
    with pytest.raises(RunError, match=r"refused.*balance"):
        hanse.anchor("run", chain=url, key="empty")
    with pytest.raises(InputError, match="64 hexadecimal"):
        hanse.anchor("run", chain=url, key="run/summary.json")

    sent = hanse.anchor("run", chain=url, key="funded", to=other.lower()).split()[-1]
    found = chain.eth.get_transaction(sent)
    assert (found["to"], found["input"].hex()[-64:]) == (other, summary["ledger"]["head"])
    assert f"from {payer} to {other}" in hanse.verify("run", chain=url, sender=payer)
    assert "anchors were not checked" in hanse.verify("run")
    with pytest.raises(RunError, match=f"is from {payer}"):
        hanse.verify("run", chain=url, sender=other)
    with pytest.raises(RunError, match="did not answer"):
        hanse.verify("run", chain=f"http://{free_address()}")

    simulate(clinics(), CLEAR, out="afresh")
    shutil.copy("run/coordinator/anchors.jsonl", "afresh/a")
    with pytest.raises(RunError, match="is not of this ledger's entry 6"):
        hanse.verify("afresh", chain=url)
    path = strip_checksums("run/coordinator/anchors.jsonl")
    path.write_text(path.read_text().replace(sent, f"0x{0:064}"))
    with pytest.raises(RunError, match="in no block"):
        hanse.verify("run", chain=url)


@pytest.mark.parametrize("fate", ["dropped", "waiting"])
def test_an_anchor_that_was_never_mined_gives_way_to_the_next(node, monkeypatch, fate):
    (url, chain), _ = node, simulate(clinics(), CLEAR, out="run")
    tester, payer = chain.provider.ethereum_tester, chain.eth.accounts[0]
    Path("funded").write_text(f"{1:064x}")
    monkeypatch.setattr(anchor, "_PATIENCE", 0.01)
    tester.auto_mine_transactions = False
    with pytest.raises(RunError, match=r"in no block after .* anchor again") as caught:
        hanse.anchor("run", chain=url, key="funded")
    first = chain.eth.get_transaction(str(caught.value).split()[2])
    with pytest.raises(RunError, match=r"(?s)has no anchor.*in no block"):
        hanse.verify("run", chain=url)

    if fate == "dropped":
        tester._pending_transactions.clear()
    tester.auto_mine_transactions = True
    monkeypatch.setattr(anchor, "_PATIENCE", 60)
    sent = hanse.anchor("run", chain=url, key="funded", to=chain.eth.accounts[1]).split()[-1]
    second = chain.eth.get_transaction(sent)
    assert second["nonce"] == first["nonce"]
    assert (second["gasPrice"] > first["gasPrice"] * 1.125) == (fate == "waiting")
    said = hanse.verify("run", chain=url, sender=payer)
    assert "Entry 6 is anchored in block" in said
    assert f"{first['hash'].hex()} is in no block of this chain. It is passed over." in said


def test_another_accounts_anchor_does_not_spoil_the_senders(node):
    (url, chain), _ = node, simulate(clinics(), CLEAR, out="run")
    for number in (1, 2):
        Path("key").write_text(f"{number:064x}")
        hanse.anchor("run", chain=url, key="key")
    first, second, third = chain.eth.accounts[:3]
    said = hanse.verify("run", chain=url, sender=second)
    assert f"from {second} to" in said
    assert f"is from {first}, and not from {second.lower()}. It is passed over." in said
    with pytest.raises(RunError, match="has no anchor"):
        hanse.verify("run", chain=url, sender=third)


AFTER_A_CHAIN = """
import sys
import msgspec
from hanse.ledger.anchor import Blockchain
from hanse.net import wire
Blockchain(sys.argv[1])
try:
    wire.unpack(b"\\x91" * 10**6, object)
except msgspec.DecodeError as error:
    print(sys.getrecursionlimit(), error)
"""


def test_a_process_that_has_used_a_chain_still_refuses_a_deeply_nested_message(node):
    command = [sys.executable, "-c", AFTER_A_CHAIN, node[0]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "1000 RecursionError\n")
