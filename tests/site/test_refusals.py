"""What the coordinator and the sites refuse from each other. No job here is ever played."""

import asyncio
import socket
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hanse
from hanse.net import certificates
from hanse.site import submission
from hanse.site.members import Members
from hanse.site.records import Records
from hanse.site.relay import connecting, messages, queue
from hanse.site.relay.streams import Broken, SiteLink
from hanse.site.submission import Signed, Submission
from tests.federation import until
from tests.sites import AUTO, Sites

NAMES = ["north", "east", "south"]
NO_DATA = dict.fromkeys(NAMES)


def certificate(name):
    return certificates.Certificate.load(Path(name, f"{name}.crt"), name)


def signed(by="north", nonce=b"1", **fields):
    claims = {
        "name": "job",
        "job": {"kind": "swarm", "seed": 1, "parties": {"east": {}, "south": {}}},
        "parties": ["east", "south"],
        "submitter": by,
        "certificate": certificate(by).fingerprint,
        "coordinator": certificate("coordinator").fingerprint,
        "time": 1e9,
        "nonce": nonce,
    }
    key = certificates.load_key(Path(by, f"{by}.key"))
    return submission.sign(Submission(**claims | fields), key)


def altered(job):
    return Signed(job.body.replace(b"seed\x01", b"seed\x02"), job.signature)


def dialler(name):
    with closing(Records(Path(name, "scratch.sqlite3"))) as records:
        members = Members(name, Path(name, "federation.toml"), Path(name, f"{name}.key"), records)
    return connecting.Dialler(members, Path(name), print)


def answers(name, *jobs):
    """Submit jobs over a member's link, and give what the coordinator says to each."""

    async def talk():
        link = SiteLink(await dialler(name).open(messages.Attend(1, [])))
        while not isinstance(await link.receive(messages.FromCoordinator), messages.UpToDate):
            pass
        said = []
        for job in jobs:
            link.send(messages.Submit(job))
            answer = None
            while not isinstance(answer, messages.Offer | messages.Refused):
                answer = await link.receive(messages.FromCoordinator)
            said.append(getattr(answer, "reason", "taken"))
        link.close()
        return said

    return asyncio.run(talk())


def warnings(site):
    return " ".join(entry.text for entry in site.log() if entry.what == "warning")


def test_the_coordinator_refuses_what_is_replayed_altered_or_not_the_senders_own():
    with Sites(".", NO_DATA).start("coordinator") as sites:
        job = signed()
        wrong = {
            "received before": job,
            "not as north signed it": altered(job),
            "only what it has signed itself": signed("east"),
            "another coordinator's certificate": signed(coordinator="0" * 64),
            "names west, of no site": signed(parties=["east", "west"]),
            "malformed": Signed(b"\xc1", b""),
        }
        first, *refusals = answers("north", job, *wrong.values())
        assert first == "taken"
        for expected, said in zip(wrong, refusals, strict=True):
            assert expected in said

        until(sites["coordinator"].jobs)
        sites["coordinator"].cancel(job.id)
        sites.stop("coordinator")
        sites.start("coordinator")
        assert "received before" in answers("north", job)[0]
        assert [one.status for one in sites["coordinator"].jobs()] == ["cancelled"]


@pytest.mark.parametrize("limit", ["waiting", "hourly"])
def test_a_flood_from_one_member_is_refused_and_leaves_room_for_others(limit):
    with Sites(".", NO_DATA) as sites:
        sites.write_local("coordinator", {"site": {limit: 3}})
        sites.start("coordinator")
        said = answers("north", *(signed(nonce=bytes([n])) for n in range(30)))
        assert said[:3] == ["taken"] * 3
        assert all(f"(site.{limit})" in refusal for refusal in said[3:])
        assert answers("east", signed("east")) == ["taken"]
        assert warnings(sites["coordinator"]).count("Refused") == 1


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda job: (job.id, altered(job)), "altered after it was signed"),
        (lambda job: (altered(job).id, altered(job)), "not as north signed it"),
    ],
)
def test_a_site_checks_each_job_itself_whatever_the_coordinator_passes_on(
    spoil, reason, monkeypatch
):
    def tell(self, entry, message):
        if isinstance(message, messages.Offer):
            self.present["east"].send(messages.Offer(*spoil(message.signed)))
        honest(self, entry, message)

    honest = queue.Queue._tell
    monkeypatch.setattr(queue.Queue, "_tell", tell)
    with Sites(".", NO_DATA, AUTO).start("coordinator", "east") as sites:
        sites.await_presence("coordinator", "east")
        assert answers("north", signed(parties=["south"])) == ["taken"]
        until(lambda: reason in warnings(sites["east"]))
        assert sites["east"].jobs() == []


def test_a_site_plays_nothing_that_it_has_not_approved_though_the_coordinator_says_so(monkeypatch):
    monkeypatch.setattr(queue.Queue, "_obstacles", lambda *_: "")
    with Sites(".", NO_DATA).start("coordinator", "east") as sites:
        sites.await_presence("coordinator", "east")
        job = {"kind": "horizontal", "parties": {name: {} for name in NAMES}}
        id = sites["east"].submit(job)
        until(lambda: sites["east"].job(id).needs_approval)
        assert sites["east"].job(id).status == "running"
        assert "started" not in [entry.what for entry in sites["east"].log()]


def test_a_stranger_and_a_false_coordinator_are_refused():
    with Sites(".", NO_DATA).start("coordinator") as sites:
        sites.create("west", None)
        sites.write_federation("west", ["coordinator", "west"])
        sites.start("west")
        until(lambda: "it does not accept our certificate" in warnings(sites["west"]))
        until(lambda: "no member's valid certificate" in warnings(sites["coordinator"]))
        with socket.create_connection(connecting.split(sites.address)) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert b"Hanse" not in plain.recv(1000)

        Path("coordinator").rename("real")
        hanse.keygen("coordinator", out="coordinator")
        sites.write_federation("north", sites.names)
        Path("coordinator").rename("false")
        Path("real").rename("coordinator")
        sites.start("north")
        until(lambda: "it shows another certificate" in warnings(sites["north"]))


def test_only_the_parties_of_a_running_job_get_a_tunnel():
    async def dial(id):
        stream = await dialler("north").open(messages.Dial(id, 0, "coordinator"))
        with pytest.raises(Broken):
            await stream.read_frame()
        stream.close()

    with Sites(".", NO_DATA).start("coordinator"):
        job = signed()
        answers("north", job)
        asyncio.run(dial(job.id))


def test_different_releases_say_so_at_both_ends(monkeypatch):
    with Sites(".", NO_DATA).start("coordinator") as sites:
        job = signed()
        answers("north", job)
        monkeypatch.setattr(connecting, "RELEASE", "Hanse 9")
        monkeypatch.setattr(connecting.Dialler, "_greet", _greet_as_release_9)
        sites.start("east")
        both = f"it runs {messages.RELEASE}, and this site Hanse 9. Install the same release"
        until(lambda: both in warnings(sites["east"]))
        sites.await_detail("coordinator", job.id, "east to connect and approve (it runs Hanse 9")


async def _greet_as_release_9(self, stream, greet=connecting.Dialler._greet):
    send = stream.send
    stream.send = lambda message: send(messages.Release("Hanse 9"))
    await greet(self, stream)


def test_a_second_site_with_the_same_key_or_folder_is_refused():
    with Sites(".", NO_DATA).start("coordinator", "north") as sites:
        sites.await_presence("coordinator", "north")
        files = {"party": "north", "key": "north/north.key"}
        with pytest.raises(hanse.InputError, match=r"running in .* already"):
            hanse.run_site("north/federation.toml", out="north/site", **files).__enter__()
        with hanse.run_site("north/federation.toml", out="second", **files) as second:
            until(lambda: "another site is connected there as north" in warnings(second))
        assert [entry.what for entry in sites["north"].log()].count("connected") == 1
        with pytest.raises(hanse.InputError, match="is the site of north"):
            hanse.run_site(
                "east/federation.toml", party="east", key="east/east.key", out="second"
            ).__enter__()


def test_only_its_owner_can_enter_a_site_whose_folder_was_open_or_has_a_long_path():
    folder = Path("x" * 120)
    folder.mkdir(0o755)
    Sites(".", NO_DATA)
    files = {"party": "north", "key": "north/north.key"}
    with hanse.run_site("north/federation.toml", out=folder, **files) as site:
        assert len(site.members()) == 4
        assert [path for path in folder.iterdir() if path.stat().st_mode & 0o077] == []


def test_no_change_to_a_submission_passes_for_signed():
    Sites(".", NO_DATA)
    job, keys = signed(), (certificate("north"), certificate("coordinator"))
    assert job.verify(*keys) == msgspec.msgpack.decode(job.body, type=Submission)

    @given(st.integers(0, len(job.body) - 1), st.binary(max_size=3), st.integers(0, 3))
    def check(place, inserted, removed):
        body = job.body[:place] + inserted + job.body[place + removed :]
        if body != job.body:
            with pytest.raises(hanse.InputError):
                Signed(body, job.signature).verify(*keys)

    check()
