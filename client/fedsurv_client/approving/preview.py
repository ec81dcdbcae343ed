"""What a site's own shares would hold, before masks, found by running the analysis on its rows alone."""

from pathlib import Path
from typing import Any

import pandas as pd

from fedsurv.analyses import analysis_of
from fedsurv.analyses.alone import run_alone
from fedsurv.csv_files import csv_text
from fedsurv.errors import FedsurvError, InputError
from fedsurv.files import check_new_file, write_atomically
from fedsurv.link import wire
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Run
from fedsurv.protocol.layout import named_parts
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.query import Query
from fedsurv.protocol.site import Rows, Site
from fedsurv.synthesis.upload import parse_upload
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from fedsurv_client.approving.approve import rows_of
from fedsurv_client.approving.libraries import require_libraries
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.ledger import Ledger


def write_preview(home: Home, plan: Plan, model: Model | None, table: Source | None, out: Path) -> list[str]:
    """Returns notes for the user."""
    check_new_file(out)
    as_json = out.suffix.lower() == ".json"
    if plan.upload:
        charge = Approvals(home).of_upload(plan).charge
        assert charge
        upload = Ledger(home).upload(charge)
        write_atomically(
            out, upload if as_json else csv_text(parse_upload(plan.study, upload).cohort.to_frame(plan.study))
        )
        return (
            []
            if as_json
            else ["These are the upload's rows. For all its bytes, give a name ending in .json."]
        )
    require_libraries(plan)
    shares, stop = _own_shares(home, plan, _rows(home, plan, table), model)
    write_atomically(out, shares.to_json(orient="records") if as_json else csv_text(shares), private=True)
    counts = shares.groupby(["query", "holds"], sort=False).size()
    return [
        *(
            f"{count:>10,}  {kind}: {holds}"
            for (kind, holds), count in zip(counts.index, counts, strict=True)
        ),
        *([f"On this site's patients alone the analysis stops there: {stop}"] if stop else []),
        f"{out} has these numbers as this site alone would give them, before any mask. In a run they follow "
        "from all sites' totals, and so differ. Keep the file as patient data; nothing was sent or charged.",
    ]


def _rows(home: Home, plan: Plan, table: Source | None) -> Rows:
    if table:
        return rows_of(home, plan, read_cohort(plan.study, table, may_upload=not plan.model))
    approvals = Approvals(home)
    if not (approval := approvals.find(plan.hash)) or approvals.ending_of(approval):
        raise InputError("no rows are frozen for that study; give the table after it")
    return approvals.frozen_rows(approval)


def _own_shares(home: Home, plan: Plan, rows: Rows, model: Model | None) -> tuple[pd.DataFrame, str | None]:
    """Every number of the first reply of each kind, and why this site alone got no further, if it did not.

    In a real run the questions follow from all sites' totals, so the values differ.
    """
    masked = plan.is_masked(len(home.invitation.roster.cards))
    wire.quieten()
    policy = home.policy
    site = Site(home.card.name, rows, policy.limits, policy.min_cell)
    # The noise of a share depends on the number of sites.
    sites = home.invitation.roster.names if plan.joint else [site.name]
    frames: list[pd.DataFrame] = []
    seen = set()

    def keep(query: Query[Any], reply: Any) -> None:
        if plan.joint or query.kind not in seen:
            seen.add(query.kind)
            about = {"query": query.kind, "holds": query.sentence, "masked": masked and query.summed}
            frames.extend(
                pd.DataFrame({**about, "part": part, "position": range(len(values)), "value": values})
                for part, values in named_parts(reply)
            )

    stop = None
    try:
        run_alone(
            analysis_of(plan).procedure(Run(sites, 0, model, site_limits={site.name: site.limits})),
            site,
            keep,
        )
    except FedsurvError as error:
        if not frames:
            raise
        stop = str(error)
    return pd.concat([frame for frame in frames if len(frame)], ignore_index=True), stop
