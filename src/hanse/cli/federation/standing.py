"""The commands that keep running: a site, its console, and the demo of a federation."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

import hanse
from hanse.cli import options
from hanse.cli.federation.common import own_site, site_option
from hanse.cli.options import PATH

if TYPE_CHECKING:
    from hanse.site.views import LogEntry


@click.command()
@click.argument("federation", type=PATH, help="The federation's TOML file.")
@click.option(
    "--as", "party", required=True, metavar="NAME", help="This organisation's name in it."
)
@click.option(
    "--local", type=PATH, metavar="FILE", help="Its data sets, and its rules for approval."
)
@click.option("--out", type=PATH, metavar="DIR", help="The site's folder. By default, sites/NAME.")
@options.key
@click.option(
    "--console", "with_console", is_flag=True, help="Also serve its console, as hanse console does."
)
def site(
    federation: Path,
    party: str,
    local: Path | None,
    out: Path | None,
    key: Path | None,
    with_console: bool,
) -> None:
    """Run an organisation's site in a standing federation, until stopped."""
    folder = out or Path("sites", party)
    with (
        suppress(KeyboardInterrupt),
        hanse.run_site(
            federation, party=party, out=folder, key=key, local=local, listener=_show_entry
        ) as running,
        _console(running, 0) if with_console else nullcontext(),
    ):
        print(f"The site of {party} is running. See hanse jobs --site {folder}", flush=True)
        running.serve_forever()


@click.command()
@site_option
@click.option(
    "--port", default=0, show_default=True, metavar="N", help="By default, any free port."
)
def console(folder: Path | None, port: int) -> None:
    """Serve your site's console to a browser on this machine, until stopped."""
    _serve_console(own_site(folder), port)


def demo(out: Path | None) -> None:
    """Start a small federation, and run a job in it. At a terminal, keep it running for more."""
    from hanse.site import demo

    home = demo.write(out)
    with demo.running(home) as sites:
        print(f"A coordinator and four clinics each run a site, in {home / 'sites'}.", flush=True)
        run = demo.first_job(home, sites, lambda text: print(text, flush=True))
        print(f"Report: {run / 'report.html'}")
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            print(f"To start a site again, in {home}:")
            print("  hanse site federation.toml --as NAME --local NAME.toml")
            print("Once all five run:")
            print(f"  hanse submit {demo.JOB} --site sites/{demo.SUBMITTER} --wait")
            return
        print(f"\nThe sites run until Ctrl-C. In another terminal, in {home}, try:")
        print(f"  hanse submit {demo.JOB} --site sites/{demo.SUBMITTER} --set model.l2=10 --wait")
        print(f"That job will wait for you at {demo.CAREFUL}.")
        _serve_console(sites[demo.CAREFUL], 0)


def _show_entry(entry: "LogEntry") -> None:
    from hanse.site import wording

    with suppress(OSError):  # A site outlives the terminal or the pipe that it was started from.
        print(wording.entry(entry), file=sys.stderr, flush=True)


def _serve_console(own: "hanse.Site", port: int) -> None:
    with suppress(KeyboardInterrupt), _console(own, port):
        while True:
            time.sleep(1)  # A signal may land on any thread, and is acted on when this one wakes.


@contextmanager
def _console(own: "hanse.Site", port: int) -> Iterator[None]:
    """Serve a console. Output that is not a terminal may be a log, and so never gets the token."""
    from hanse.site.console import saved, serving

    with serving(own, port) as address, saved(address, own.folder.console_address) as path:
        where = address if sys.stdout.isatty() else f"the address in {path}"
        print(f"To use the console, open {where}", flush=True)
        yield
