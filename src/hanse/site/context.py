"""All that the parts of one running site share."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hanse.core import documents, settings
from hanse.machine import Local
from hanse.site.approval import Approvals
from hanse.site.folder import SiteFolder
from hanse.site.members import Members
from hanse.site.records import Records
from hanse.site.relay.connecting import Dialler
from hanse.site.tasks.launcher import Launcher


@dataclass(frozen=True, kw_only=True)
class SiteContext:
    """One site's files, records and means of reaching others."""

    folder: SiteFolder
    sockets: Path
    local_file: Path | None
    local: Local
    """The local file as it was when the site started. Each job's process reads it anew."""
    records: Records
    approvals: Approvals
    members: Members
    dialler: Dialler
    launcher: Launcher
    spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]
    """Runs a coroutine for as long as the site does. If it raises, the site stops."""

    @property
    def name(self) -> str:
        return self.members.name


def read_local(path: Path | None) -> tuple[Local, Path]:
    """Give a local file's settings, and the folder that its paths start from."""
    table, folder = documents.read(path or {})
    return settings.parse(table, Local), folder
