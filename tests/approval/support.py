"""One site's data, local file and approvals, with short ways to put jobs before it."""

from itertools import count
from pathlib import Path

from hanse.core.errors import as_toml
from hanse.runtime import job_file
from hanse.site.approval import Approvals, Request, reviewing
from tests.support import patients

NOISY = {"privacy.epsilon": 3}


def submitted(keys=None, members="abcde", table=None):
    """Give a job's table as it is submitted, with some dotted keys set."""
    table = job_file.read(table or {"data": {"label": "sick"}, "model": {"kind": "linear"}})[0]
    table.setdefault("kind", "horizontal")
    table["parties"] = {name: {"dataset": "heart"} for name in members}
    for key, value in (keys or {}).items():
        *outer, last = key.split(".")
        inner = table
        for part in outer:
            inner = inner.setdefault(part, {})
        inner[last] = value
    return {key: value for key, value in table.items() if value is not None}


class OneSite:
    """The site of `party`, with 200 patients as its data set `heart`, in the current folder."""

    def __init__(self, party="a", rows=None, local=None, **policy):
        self.party, self.local, self.folder = party, Path("local.toml"), Path("site")
        self._ids = count(1)
        (patients(200) if rows is None else rows).to_csv("heart.csv", index=False)
        self.configure(local, **policy)

    def configure(self, local=None, **policy):
        """Write the local file, and open the approvals anew, as a restart does."""
        tables = {"datasets": {"heart": {"data": "heart.csv"}}, "policy": policy} | (local or {})
        self.local.write_text("".join(f"{key} = {as_toml(one)}\n" for key, one in tables.items()))
        self.approvals = Approvals(self.folder, *job_file.machine(self.local))

    def request(self, keys=None, submitter="b", model=None, **job):
        id = f"job-{next(self._ids)}"
        table = submitted(keys, **job)
        return Request(id=id, submitter=submitter, party=self.party, job=table, model=model)

    def review(self, keys=None, **request):
        return reviewing.review(self.request(keys, **request), self.local)

    def consider(self, keys=None, **request):
        """Review a job, which becomes the `last`, and give the verdict."""
        self.last = self.review(keys, **request)
        return self.approvals.consider(self.last)

    def approve(self, **ranges):
        request = self.last.request
        return self.approvals.approve(request.id, "Ada", self.last.fingerprint, ranges)

    def admit(self, request=None):
        reviewing.admit(request or self.last.request, self.local, self.folder)

    def budget(self):
        return next(one for one in self.approvals.budgets() if one.dataset == "heart")
