"""A study as a command is given it: as a file, or by the name under which the site knows it."""

import os
from pathlib import Path

from fedsurv.command import argument_text
from fedsurv.errors import InputError
from fedsurv.models.model import Model
from fedsurv.protocol.plan import Plan
from fedsurv.study import load_study
from fedsurv_client.approving.libraries import naming_the_full_image
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home
from fedsurv_client.home.offers import Offers


def name_of(study: str, overrides: list[str] | None = None) -> str:
    return load_study(Path(study), overrides).name if _is_file(study) else argument_text(study)


def plan_of(home: Home, study: str, overrides: list[str] | None) -> Plan:
    """A name means the latest offer under it, or else the latest approval."""
    if _is_file(study):
        return Plan(study=load_study(Path(study), overrides))
    name = argument_text(study)
    approved = sorted(Approvals(home).all(), key=lambda approval: approval.approved)
    known = [
        each.plan for each in (*approved, Offers(home).named(name)) if each and each.plan.study.name == name
    ]
    if not known:
        raise InputError(
            f"{name!r} is neither a file nor a study that this site knows; see `fedsurv-site offers`"
        )
    if overrides:
        raise InputError("--set changes a study file, and not a study that is given by name")
    return known[-1]


def with_model(plan: Plan, folder: Path | None) -> tuple[Plan, Model | None]:
    if not folder:
        if plan.model:
            raise InputError(
                f"that is a {plan.purpose}; ask the coordinator for its folder, and give --validate"
            )
        return plan, None
    with naming_the_full_image():
        model = Model.load(folder)
    return Plan.validating(plan.study, model), model


def _is_file(study: str) -> bool:
    return os.path.exists(study) and not os.path.isdir(study)  # noqa: PTH110, PTH112  (a name may be too long for Path)
