"""One site of a rehearsal. As its own process it gets its rows and keys on stdin, so they touch no file."""

import functools
import os
import sys
import threading

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import Message

from fedsurv.analyses import analysis_of
from fedsurv.link import wire
from fedsurv.link.dialler import Answerer, LinkError, answer_requests
from fedsurv.link.keys import Credentials
from fedsurv.privacy.pairwise import PairwiseSecrets
from fedsurv.protocol.analysis import Run
from fedsurv.protocol.messages import Hello, Opening, content_of
from fedsurv.protocol.participant import Participant
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refused
from fedsurv.protocol.replica import Replica
from fedsurv.protocol.site import Rows, Site
from fedsurv.schema import Schema
from fedsurv.synthesis.upload import make_upload
from fedsurv.version import __version__
from fedsurv_client.answering.app import errors_as_codes, read_request
from fedsurv_client.home.policy import Policy


class Part(Schema):
    """What one site is given."""

    name: str
    plan: Plan
    policy: Policy
    rows: bytes
    mask_key: bytes
    public_keys: dict[str, bytes]

    @staticmethod
    def cast(plan: Plan, rows: dict[str, Rows], policy: Policy) -> dict[str, "Part"]:
        keys = {name: X25519PrivateKey.generate() for name in rows}
        public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
        return {
            name: Part(
                name=name,
                plan=plan,
                policy=policy,
                rows=rows[name].to_bytes(),
                mask_key=key.private_bytes_raw(),
                public_keys=public,
            )
            for name, key in keys.items()
        }

    def answerer(self) -> Answerer:
        """A site of a simulation, which needs no approval and keeps no records."""
        wire.quieten()
        site = functools.cache(self._site)
        participant = functools.cache(self._participant)

        def reply(message: Message) -> Message:
            request, total = read_request(message)
            if self.plan.upload:
                upload = make_upload(self.plan.study, site().frozen.training).to_bytes()
                return Message(content_of(Hello(release=__version__, tag_keys=[]), upload), reply_to=message)
            taking_part = participant(request.opening)
            if request.step:
                taking_part.verify(total)
                try:
                    taking_part.advance(total)
                except Refused as refused:  # the adder has the same total, and tells the user why
                    return refused.reply_to(message)
            return Message(content_of(*taking_part.reply(site())), reply_to=message)

        return lambda message: errors_as_codes(message, lambda: reply(message))

    def _site(self) -> Site:
        return Site(self.name, Rows.from_bytes(self.rows), self.policy.limits, self.policy.min_cell)

    def _participant(self, opening: Opening) -> Participant:
        secrets = PairwiseSecrets(
            self.name, X25519PrivateKey.from_private_bytes(self.mask_key), self.public_keys
        )
        return Participant(
            Replica(analysis_of(self.plan), opening, Run(secrets.sites, opening.seed)), secrets
        )


class Call(Schema):
    part: Part
    address: str
    credentials: Credentials


def end_with_parent() -> None:
    """The pipe closes however the parent ends, even by ``kill -9``."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        sys.exit(1)
    call = Call.model_validate_json(line)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        answer_requests(call.address, call.credentials, call.part.answerer())
    except LinkError as error:
        sys.exit(f"Error at a site: {error}")


if __name__ == "__main__":
    main()
