"""What a person was shown, and what they decided. It stays when an approval goes."""

import getpass
import hashlib
import os
import textwrap
from pathlib import Path
from typing import Literal

from fedsurv.errors import InputError
from fedsurv.files import write_atomically
from fedsurv.protocol.plan import Plan
from fedsurv.schema import Schema
from fedsurv_client.home.home import Home
from fedsurv_client.home.records import Damaged, read_record

# Lines under each heading. One that starts with "- " is an item of a list.
Sections = dict[str, list[str]]


class Decision(Schema):
    format: Literal[1] = 1
    by: str
    shown: Sections
    reason: str | None = None

    def store(self, home: Home) -> dict[str, object]:
        """Returns what the log is to say of it. Its hash there shows any later change."""
        content = self.model_dump_json().encode()
        digest = hashlib.sha256(content).hexdigest()
        write_atomically(_path(home, digest), content, private=True)
        return {"by": self.by, "decision": digest}

    @staticmethod
    def load(home: Home, digest: str) -> "Decision":
        path = _path(home, digest)
        decision = read_record(path, Decision)
        if hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            raise Damaged(f"{path} is not what the log recorded")
        return decision


def as_text(sections: Sections) -> str:
    lines = []
    for heading, paragraphs in sections.items():
        lines += [
            heading,
            *(textwrap.fill(each, 100, initial_indent="  ", subsequent_indent="    ") for each in paragraphs),
            "",
        ]
    return "\n".join(lines)


def decider(name: str | None) -> str:
    if name is None:
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # a container may run as a user without a name
            return f"user {os.getuid()}"
    if not (name.strip() and name.isprintable() and len(name) <= 200):
        raise InputError("--by takes a name of 1 to 200 printable characters")
    return name.strip()


def about_plan(plan: Plan) -> dict[str, object]:
    """For the log."""
    return {"study": plan.study.name, "study_hash": plan.study.hash, "model": plan.model, "task": plan.hash}


def _path(home: Home, digest: str) -> Path:
    return home.path / "decisions" / f"{digest}.json"
