"""Declares what several commands have in common: arguments, options, and how they are listed."""

from collections.abc import Callable
from pathlib import Path

import click


def _path(text: str) -> Path:
    """Refuse the empty text of an unset variable, which would mean the working folder."""
    if text == "":
        raise ValueError("it is empty.")
    return Path(text)


PATH = click.types.FuncParamType(_path)

job = click.argument("job", type=PATH, help="The job's TOML file.")
run_folder = click.argument("folder", type=PATH, metavar="DIR", help="A run's folder.")
assignments = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Replace a key or a whole table of the job. May be repeated.",
)
axes = click.option(
    "--sweep",
    "axes",
    multiple=True,
    metavar="KEY=A,B",
    help="Run the job with each value. May be repeated.",
)
local = click.option(
    "--local",
    type=PATH,
    metavar="FILE",
    help="This machine's own settings: paths, allowed models, bind address.",
)
resume = click.option("--resume", is_flag=True, help="Go on with the run in DIR.")
force = click.option("--force", is_flag=True, help="Replace the run in DIR.")
key = click.option(
    "--key", type=PATH, metavar="FILE", help="The party's key. By default, NAME.key."
)
own_data = click.option(
    "--data", metavar="FILE", help="The party's rows, in place of the job's path."
)
own_test = click.option("--test", metavar="FILE", help="Its test rows, likewise.")
reasons = click.option(
    "--reasons",
    default=0,
    show_default=True,
    metavar="N",
    help="Add N reasons: what lowered each row's score most.",
)


def joint(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for playing one party of a prediction, which `arguments.joint` takes."""
    joint_job = click.option(
        "--job", type=PATH, metavar="JOB", help="Predict jointly, over this job's network."
    )
    party = click.option("--as", "party", metavar="NAME", help="With --job, the party to play.")
    return joint_job(party(key(assignments(command))))


class InGivenOrder(click.Group):
    """A group whose help lists its commands in the order given, and cuts no summary short."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, one.help or "") for name, one in self.commands.items()])
