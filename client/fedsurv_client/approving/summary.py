"""What ``fedsurv-site approve`` shows before it asks, in plain words."""

import textwrap

import tomlkit

from fedsurv.analyses import analysis_of
from fedsurv.privacy.gaussian import colluders
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.site import Rows
from fedsurv.synthesis.forecast import too_small
from fedsurv.tables.intake import Intake
from fedsurv_client.home.home import Home
from fedsurv_client.home.policy import Policy


def summarise(home: Home, plan: Plan, intake: Intake, rows: Rows, cost: str, allow_small_change: bool) -> str:
    study, invitation, policy = plan.study, home.invitation, home.policy
    held_out = [f"{len(rows.held_out):>10,}  Held out for validation"] if len(rows.held_out) else []
    mapping = intake.mapping.model_dump_json(exclude_defaults=True)
    purpose = (
        f"score the model {plan.model}"
        if plan.model
        else f"train {study.method.model} by {study.method.name}"
    )
    receiver = "each peer in turn" if plan.among_peers else invitation.address
    genes = f" and {len(study.genes):,} genes" if study.genes else ""
    forecast = too_small(study, [rows.training] * len(invitation.roster.cards)) if plan.synthesis else []
    paragraphs = [
        f"Study {study.name!r}, to {purpose}.",
        f"Study hash: {study.hash}",
        f"Settings in force, defaults included: {_settings(plan)}",
        "",
        f"Columns used: {', '.join(repr(column) for column in study.columns)}{genes}. No other is kept.",
        *([f"Read through this site's mapping: {mapping}"] if mapping != "{}" else []),
        *intake.summary(study),
        *held_out,
        "",
        *_what_leaves(plan, len(invitation.roster.cards), policy.min_cell),
        *([] if plan.synthesis else _small_numbers(plan, policy, allow_small_change)),
        f"Privacy cost: {cost}",
        *(f"WARNING: {warning} This takes the other sites to be like this one." for warning in forecast),
        "",
        f"It goes to {receiver}, for one run with these sites:",
        *invitation.roster.describe().splitlines(),
        "Compare this fingerprint with the other sites directly, not through the coordinator.",
    ]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in paragraphs)


def _settings(plan: Plan) -> str:
    settings = plan.settings
    shown = {"missing": settings["missing"]} | {
        key: settings["outcome"][key] for key in ("max_time", "horizon", "grid")
    }
    shown = {key: value for key, value in shown.items() if value is not None}
    if not plan.synthesis:
        shown["curves_by"] = settings["curves_by"]
    if not plan.model:
        shown |= {key: value for key, value in settings["method"].items() if value is not None}
    return ", ".join(tomlkit.dumps(shown).splitlines())


def _small_numbers(plan: Plan, policy: Policy, allow_small_change: bool) -> list[str]:
    floor = policy.min_total
    grid = "the study's grid" if plan.study.outcome.grid else "a grid that follows the events"
    lines = [
        f"No result gives a count below {floor} other than zero. Curves are on {grid}, with points left out "
        f"until {floor} events or none lie between two.",
        f"The run stops if its patients or their outcomes differ from an earlier run's by fewer than "
        f"{floor}, at all sites together. If two runs differ only in whether this site takes part, their "
        "difference is this site's own sums, small counts included. That is allowed only if it has at least "
        f"{policy.min_cohort} patients.",
    ]
    if allow_small_change:
        lines.append(
            "WARNING: --allow-small-change lifts that stop for this site's patients. This run and an earlier "
            "one together can then give the values of those who differ."
        )
    return lines


def _what_leaves(plan: Plan, sites: int, min_cell: int) -> list[str]:
    summed: list[str] = []
    own: list[str] = []
    for disclosure, quota in analysis_of(plan).quotas().items():
        how_often = "once" if quota == 1 else f"up to {quota} rounds"
        (summed if disclosure.summed else own).append(f"  - {disclosure.sentence} ({how_often})")
    if plan.upload:
        return [f"What leaves: one upload, with {plan.upload.rows:,} rows.", *own]
    seer = "each peer" if plan.among_peers else "the coordinator"
    if plan.is_masked(sites):
        heading = f"What leaves as sums, masked, so that {seer} sees only totals over all sites:"
    else:
        heading = f"What leaves as sums, UNMASKED, so that {seer} sees this site's own:"
    if plan.joint:
        return [
            heading,
            *summed,
            "What leaves about this site alone, none of it about a patient:",
            *own,
            "Every site of the roster sees the totals too. This site adds only a part of their noise. So its "
            "patients are protected as stated only on this assumption: the coordinator colludes with at most "
            f"{colluders(sites)} of the other {sites - 1} sites. A site colludes if it tells what it adds, "
            "leaves its noise out, or is run by the coordinator. The method syndsurv needs no such trust.",
        ]
    return [
        heading,
        *summed,
        f"What leaves about this site alone. Its figures have no count below {min_cell} other than zero:",
        *own,
        "Every site of the roster sees those figures and the totals too, and totals can hold small counts. "
        "This site works out each question from the study and the totals, and is never sent one.",
    ]
