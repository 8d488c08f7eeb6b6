"""The `hanse` command. It imports the library only once a command runs."""

import io
import os
import signal
import sys
from typing import NoReturn

from hanse.core.errors import HanseError, InputError


def main() -> None:
    """Run a command, and exit with 2 for bad input or with 1 for any other failure."""
    signal.signal(signal.SIGTERM, _interrupt)
    # CSV is UTF-8 whatever the locale, and a name that a terminal cannot show is no reason to fail.
    if isinstance(sys.stdout, io.TextIOWrapper):  # It is None if the shell has closed it.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Hanse reports failed connections itself.
    try:
        _run_command()
    except KeyboardInterrupt:
        _fail("Interrupted.", 1)
    except InputError as error:
        _fail(error, 2)
    except (HanseError, OSError) as error:
        _fail(error, 1)


def _run_command() -> None:
    """The imports are made here, so that Ctrl-C during them gives no traceback."""
    import click

    from hanse.cli.commands import app

    try:
        exit_code = app(prog_name="hanse", standalone_mode=False)
    except click.Abort as abort:
        # Click wraps Ctrl-C in this. It wraps an EOFError too, which must not pass for Ctrl-C.
        raise abort.__cause__ or abort from None
    except click.ClickException as misuse:
        misuse.show()
        exit_code = misuse.exit_code
    sys.exit(exit_code or 0)


def _interrupt(*_: object) -> NoReturn:
    """Treat SIGTERM as Ctrl-C.

    With no handler it would kill the process in mid-step, or be ignored by process 1 of a
    container. `timeout` sends it twice, and the second must not cut the cleaning up short.
    """
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


def _fail(error: Exception | str, code: int) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(code)
