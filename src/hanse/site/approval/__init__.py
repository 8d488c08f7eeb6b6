"""How a site decides on the jobs that are submitted to it.

`reviewing` reads the job and the site's data, and so runs in a child process. It gives a `Review`.
`Approvals` decides on reviews, and keeps the decisions and the privacy budgets on disk. Nothing
that this file imports is heavy.

A `Verdict`'s `told` and the message of `JobRefused` may go to other sites. All else stays here.
"""

from hanse.site.approval.approvals import Approvals, RequestDetails
from hanse.site.approval.budgets import Budget
from hanse.site.approval.keys import screen
from hanse.site.approval.review import JobRefused, Ranges, Request, Review, Verdict

__all__ = [
    "Approvals",
    "Budget",
    "JobRefused",
    "Ranges",
    "Request",
    "RequestDetails",
    "Review",
    "Verdict",
    "screen",
]
