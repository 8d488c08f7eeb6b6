"""The demo of a standing federation: four clinics and a coordinator, all on loopback."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hanse import demos
from hanse.core.errors import RunError
from hanse.core.settings import COORDINATOR
from hanse.net import certificates
from hanse.site.control import Site
from hanse.site.standing import run_site

JOB = "diagnosis.toml"
SUBMITTER = "village"
CAREFUL = "university"
"""This clinic has no rules, so a person there approves every job."""
_CLINICS = SUBMITTER, "town", "city", CAREFUL
_RULES = '[policy]\napprove = "auto"\nprotections = ["masked", "shares"]\n'


def write(folder: Path | None) -> Path:
    """Write the data, keys, local files, federation file and a job to a new folder. Give that."""
    home = demos.new_folder(demos.FEDERATION, folder)
    simulated = demos.write("clinics", home)
    job = re.sub(r'(?m)^data = ".*\.csv"', 'dataset = "biopsies"', simulated.read_text("utf-8"))
    (home / JOB).write_text(job[job.index('kind = "horizontal"') :], "utf-8")
    simulated.unlink()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    tables = [f'[coordinator]\ncertificate = "coordinator.crt"\naddress = "{address}"\n']
    certificates.generate(COORDINATOR, home, certificates.DAYS)
    (home / "coordinator.toml").write_text(_RULES)
    for name in _CLINICS:
        certificates.generate(name, home, certificates.DAYS)
        tables.append(f'[parties.{name}]\ncertificate = "{name}.crt"\n')
        data = f'[datasets.biopsies]\ndata = "{name}.csv"\n'
        (home / f"{name}.toml").write_text(data if name == CAREFUL else f"{data}\n{_RULES}")
    (home / "federation.toml").write_text("\n".join(tables))
    return home


@contextmanager
def running(home: Path) -> Iterator[dict[str, Site]]:
    """Run the five sites for as long as a block lasts."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(
                run_site(
                    home / "federation.toml",
                    party=name,
                    out=home / "sites" / name,
                    key=home / f"{name}.key",
                    local=home / f"{name}.toml",
                )
            )
            for name in (COORDINATOR, *_CLINICS)
        }


def first_job(home: Path, sites: dict[str, Site], say: Callable[[str], None]) -> Path:
    """Submit the job, approve it where a person must, and give the submitter's run folder."""
    id = sites[SUBMITTER].submit(home / JOB)
    say(f"{SUBMITTER} has submitted job {id}.")
    for job in sites[SUBMITTER].follow(id):
        say(job.detail)
        if job.detail == f"Waiting for {CAREFUL} to approve.":
            say(f"The others' rules have approved it. The demo now does so for {CAREFUL}.")
            sites[CAREFUL].approve(id, by="the demo")
    if job.status != "finished":
        raise RunError(f"The demo's job has {job.status}. {job.error or job.detail}")
    return sites[SUBMITTER].folder.run(id)
