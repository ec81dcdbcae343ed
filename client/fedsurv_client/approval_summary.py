"""What ``fedsurv-site approve`` shows before it asks, in plain words."""

import textwrap

from fedsurv.protocol.plan import Task
from fedsurv.tables.intake import Intake
from fedsurv_client.holding import Rows
from fedsurv_client.home import Home


def summarise(home: Home, task: Task, intake: Intake, rows: Rows, cost: str) -> str:
    study, invitation, policy = task.study, home.invitation, home.policy
    held_out = [f"{len(rows.held_out):>10,}  Held out for validation"] if len(rows.held_out) else []
    mapping = intake.mapping.model_dump_json(exclude_defaults=True)
    purpose = (
        f"score the model {task.model}"
        if task.model
        else f"train {study.method.model} by {study.method.name}"
    )
    leaving: dict[bool, list[str]] = {True: [], False: []}
    for request, quota in task.quotas.items():
        leaving[request.about_one_site].append(
            f"  - {request.contents} ({'once' if quota == 1 else f'up to {quota} rounds'})"
        )
    if task.upload:
        what = [f"What leaves: one upload, with {task.upload.rows:,} rows.", *leaving[True]]
    else:
        sums = (
            "masked, so that the coordinator sees only totals over all sites, small counts included:"
            if task.is_masked(len(invitation.roster.cards))
            else "UNMASKED. The coordinator sees this site's own, small counts included:"
        )
        what = [
            f"What leaves as sums, {sums}",
            *leaving[False],
            f"What leaves about this site alone, with no count below {policy.min_cell} other than zero:",
            *leaving[True],
        ]
    receiver = "each peer in turn, which all learn the totals" if task.among_peers else invitation.address
    genes = f" and {len(study.genes):,} genes" if study.genes else ""
    paragraphs = [
        f"Study {study.name!r}, to {purpose}.",
        f"Study hash: {study.hash}",
        "",
        f"Columns used: {', '.join(repr(column) for column in study.columns)}{genes}. No other is kept.",
        *([f"Read through this site's mapping: {mapping}"] if mapping != "{}" else []),
        *intake.summary(study),
        *held_out,
        "",
        *what,
        f"Privacy cost: {cost}",
        "",
        f"It goes to {receiver}, for one run with these sites:",
        *invitation.roster.describe().splitlines(),
        "Compare this fingerprint with the other sites directly, not through the coordinator.",
    ]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in paragraphs)
