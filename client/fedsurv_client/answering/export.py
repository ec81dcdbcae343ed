"""``fedsurv-site export``: the approved upload as a signed file. It passes the checks of one that is sent."""

import hashlib
from pathlib import Path

from fedsurv.analyses.syndsurv import UploadDisclosure
from fedsurv.coordination.upload_files import UploadFile
from fedsurv.errors import InputError
from fedsurv.files import check_new_file, write_atomically
from fedsurv.link.keys import read_key
from fedsurv.protocol.plan import Plan
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import LINK_KEY, Home
from fedsurv_client.home.ledger import Ledger
from fedsurv_client.home.restoring import require_up_to_date


def export_upload(home: Home, plan: Plan, out: Path) -> None:
    check_new_file(out)
    with home.lock:
        require_up_to_date(home)
        plan.check_in_date()
        approval = Approvals(home).of_upload(plan)
        roster = home.invitation.roster
        if approval.roster != roster.fingerprint:
            raise InputError("the roster has changed since the approval; approve the study again")
        home.require_allowed(plan, approval.patients)
        assert approval.charge
        upload = Ledger(home).upload(approval.charge)
        file = UploadFile.signed(home.card.name, read_key(home.path / LINK_KEY), plan.study, roster, upload)
        content = file.model_dump_json().encode()
        home.log.append(
            "exported",
            study=plan.study.name,
            task=plan.hash,
            roster=roster.fingerprint,
            queries=[UploadDisclosure.kind],
            bytes=len(content),
            sha256=hashlib.sha256(content).hexdigest(),
        )
        write_atomically(out, content)
