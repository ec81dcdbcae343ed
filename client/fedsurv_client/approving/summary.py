"""What ``fedsurv-site approve`` shows before it asks, in plain words."""

import math

import tomlkit

from fedsurv.analyses import analysis_of
from fedsurv.privacy.gaussian import colluders
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.site import Rows
from fedsurv.study import Numeric, Study
from fedsurv.study.columns import label_of
from fedsurv.study.methods import Synthesis
from fedsurv.study.models import MODELS
from fedsurv.study.words import in_words
from fedsurv.synthesis.forecast import too_small
from fedsurv.tables.intake import Intake
from fedsurv_client.home.decisions import Sections
from fedsurv_client.home.home import Home
from fedsurv_client.home.policy import Policy

MOST_LEVELS = 12


def summarise(
    home: Home, plan: Plan, intake: Intake, rows: Rows, cost: str, allow_small_change: bool
) -> Sections:
    invitation = home.invitation
    sites = len(invitation.roster.cards)
    receiver = (
        "each of them in turn"
        if plan.among_peers
        else f"the coordinator at {invitation.address or 'no address'}"
    )
    return {
        **the_study(plan),
        "Who and what is analysed": _who_and_what(plan, intake, rows, sites),
        **_analyses(plan),
        "What leaves, and who sees it": _what_leaves(plan, sites, home.policy.min_cell),
        "How the patients are protected": [
            *_protection(plan, sites, home.policy, allow_small_change),
            f"Privacy cost: {cost}",
        ],
        "What is kept here, and for how long": _what_is_kept(plan),
        "Where it goes": [
            f"This covers one run with these sites, and what leaves goes to {receiver}:",
            *(f"- {line.strip()}" for line in invitation.roster.describe().splitlines()[:-1]),
            f"Roster fingerprint: {invitation.roster.fingerprint}",
            "Compare this fingerprint with the other sites directly, not through the coordinator.",
        ],
        "For the statistician": [
            f"Study hash: {plan.study.hash}",
            f"Settings in force, defaults included: {_settings(plan)}",
        ],
    }


def the_study(plan: Plan) -> Sections:
    study = plan.study
    method = study.method
    purpose = (
        f"It scores the finished model {plan.model} on this site's patients."
        if plan.model
        else f"It fits {MODELS[method.model].description} to the patients of all sites, by the method "
        f"{method.name}."
    )
    if study.analyses:
        purpose = (
            f"It makes {len(study.analyses)} analyses of the patients of all sites, which are listed below."
        )
    about = [f"{label}: {text or 'not stated'}" for label, text in study.about.labelled().items()]
    return {f"Study {study.name!r}": [purpose, *about]}


def _who_and_what(plan: Plan, intake: Intake, rows: Rows, sites: int) -> list[str]:
    study = plan.study
    outcome = study.outcome
    time = repr(outcome.time) if outcome.time else f"from {outcome.start!r} to {outcome.end!r}"
    further = [
        *(
            [f"- A competing event: {outcome.event!r} is {' or '.join(map(repr, outcome.competing_values))}"]
            if outcome.competing_values
            else []
        ),
        *(
            ["- A patient can have several rows, each an interval of their follow-up"]
            if outcome.rows == "intervals"
            else []
        ),
        *([f"- Entry into the study: {outcome.entry!r}"] if outcome.entry else []),
        *(
            [f"- {outcome.id!r}, to know a patient again. It is kept only as a keyed hash"]
            if outcome.id
            else []
        ),
        *([f"- The expression of {len(study.genes):,} genes"] if study.genes else []),
    ]
    mapping = intake.mapping.model_dump_json(exclude_defaults=True)
    counts = [" ".join(line.split()) for line in intake.summary(study)]
    forecast = too_small(study, [rows.training] * sites) if plan.synthesis else []
    return [
        "These columns of the table are used, and no other is kept:",
        f"- The event: {outcome.event!r} is {' or '.join(map(repr, outcome.event_values))}",
        f"- The time to it: {time}, up to {outcome.max_time:g} {outcome.unit}",
        *_covariates(study),
        *further,
        *([f"They are read through this site's mapping: {mapping}"] if mapping != "{}" else []),
        "The table that was given holds these patients:",
        *(line if line.startswith("WARNING") else f"- {line}" for line in counts),
        *([f"- {len(rows.held_out):,} Held out for validation"] if len(rows.held_out) else []),
        *(f"WARNING: {warning} This takes the other sites to be like this one." for warning in forecast),
    ]


def _analyses(plan: Plan) -> Sections:
    study = plan.study
    method = study.method
    if not (study.analyses or method.formula or method.where or method.censor_at or method.exposure[0]):
        return {}
    lines = [f"{name or 'The analysis'}: {in_words(each)}" for name, each in study.each_analysis().items()]
    if any(each.method.where for each in study.each_analysis().values()):
        lines.append(
            "Read each condition. It should name a kind of patient, and not describe a person. An analysis "
            "is skipped if its patients are few, or differ by few from another's."
        )
    return {"The analyses": lines}


def _covariates(study: Study) -> list[str]:
    lines = []
    for at, (column, covariate) in enumerate(study.covariates.items()):
        if isinstance(covariate, Numeric):
            values = "a number from {:g} to {:g}".format(*covariate.range)
        elif len(covariate.levels) > MOST_LEVELS:
            values = f"one of {len(covariate.levels)} values"
        else:
            values = f"one of {', '.join(map(repr, covariate.levels))}"
        shown = label_of(study.covariates, at, with_unit=True)
        lines.append(f"- {column!r}{f' ({shown})' * (shown != column)}, {values}")
    return lines


def _what_leaves(plan: Plan, sites: int, min_cell: int) -> list[str]:
    summed: list[str] = []
    own: list[str] = []
    for disclosure, quota in analysis_of(plan).quotas().items():
        how_often = "once" if quota == 1 else f"up to {quota:,} times"
        (summed if disclosure.summed else own).append(f"- {disclosure.sentence} ({how_often})")
    seer = "each peer" if plan.among_peers else "the coordinator"
    results = (
        "Every peer writes the same report and model, and may publish them."
        if plan.among_peers
        else "The coordinator gets a report and a model, and may publish them. Every site that takes part "
        "can fetch the report. The coordinator is also told how long this site's log is, and how much "
        "budget it has spent."
    )
    if plan.upload:
        made_up = f"It has {plan.upload.rows:,} made-up patients, who resemble the real ones as a group."
        return [f"The coordinator alone is sent one upload. {made_up}", *own, results]
    if plan.is_masked(sites):
        heading = f"These leave masked, so that {seer} sees only totals over all sites:"
    else:
        heading = f"These leave UNMASKED, so that {seer} sees this site's own:"
    alone = (
        "This leaves about this site alone, and none of it is about a patient:"
        if plan.joint
        else f"This leaves about this site alone. Its figures have no count below {min_cell} other than zero:"
    )
    return [
        "No patient's row leaves, and no name, date or id. What leaves is counts, and sums over patients "
        "from which the model and its accuracy are worked out. A mask is a random number that hides this "
        "site's sum, and cancels only when all sites' sums are added.",
        heading,
        *summed,
        alone,
        *own,
        "Every site of the roster sees all that, and the totals too. This site works out each question from "
        "the study and the totals, and is never sent one. The command preview shows what it would put in.",
        results,
    ]


def _what_is_kept(plan: Plan) -> list[str]:
    rows = (
        "No patient's row is copied. The upload is kept for good, so that it can be sent again at no cost."
        if plan.upload
        else "A copy of those columns is kept in the site's home, until the run ends or the approval does."
    )
    hashes = (
        "Keyed hashes of each patient's id, outcome and covariates are kept for good, also after a "
        "withdrawal, so that later runs can be compared with this one. They never leave. Whoever has the "
        "home can test whether a known patient is among them, so they are pseudonymous patient data."
    )
    return [
        rows,
        *([] if plan.synthesis else [hashes]),
        "This text, the decision and the log are kept for good.",
    ]


def _protection(plan: Plan, sites: int, policy: Policy, allow_small_change: bool) -> list[str]:
    if not plan.synthesis:
        return _by_group_size(plan, policy, allow_small_change)
    if plan.synthesis.generator == "paper":
        return ["NOT AT ALL. The made-up patients of the paper generator can carry real patients' values."]
    assumption = (
        "This site adds only a part of the noise. So that holds only on this assumption: the coordinator "
        f"colludes with at most {colluders(sites)} of the other {sites - 1} sites. A site colludes if it "
        "tells what it adds, leaves its noise out, or is run by the coordinator."
        if plan.joint
        else "That holds whatever the coordinator and the other sites do."
    )
    return [_by_noise(plan.synthesis), assumption]


def _by_noise(method: Synthesis) -> str:
    factor = math.exp(method.epsilon)
    return (
        "By random noise, with the mathematical guarantee of differential privacy. Its strength is called "
        f"epsilon, and smaller is stronger. Here it is {method.epsilon:g}. That means: someone who knows "
        "all other patients, and thinks it an even chance that a given person is in the table, can "
        f"afterwards be at most {min(math.ceil(100 * factor / (1 + factor)), 100)}% sure. The chance that "
        f"this bound fails is of the order of delta, {method.delta:g}. The epsilons of all studies add up, "
        "so the site's policy limits their sum."
    )


def _by_group_size(plan: Plan, policy: Policy, allow_small_change: bool) -> list[str]:
    floor = policy.min_total
    grid = "the study's grid" if plan.study.outcome.grid else "a grid that follows the events"
    lines = [
        "Only by the size of the groups that are summed. The sums are exact and have no noise, and totals "
        "can hold small counts. So there is no mathematical guarantee, and the protection is weaker than "
        "under the methods that spend a privacy budget. It is weaker still if the coordinator also runs "
        "one of the sites.",
        f"The floor is {floor} patients: no result gives a count below that other than zero. Curves are on "
        f"{grid}, with points left out until {floor} events or none lie between two.",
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


def _settings(plan: Plan) -> str:
    settings = plan.settings
    shown = {"missing": settings["missing"]} | {
        key: settings["outcome"][key] for key in ("max_time", "horizon", "grid")
    }
    shown = {key: value for key, value in shown.items() if value is not None}
    if plan.study.missing == "multiple":
        shown["imputations"] = plan.study.imputations
    if not plan.synthesis:
        shown["curves_by"] = settings["curves_by"]
    if not plan.model:
        shown |= {key: value for key, value in settings["method"].items() if value is not None}
    own = {name: keys for name, keys in plan.study.analyses.items() if keys}
    return ", ".join(filter(None, tomlkit.dumps(shown | ({"analyses": own} if own else {})).splitlines()))
