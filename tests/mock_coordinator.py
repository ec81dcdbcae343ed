"""A coordinator that can cheat, with requests handed straight to real homes."""

import numpy as np
from flwr.app import Message

from fedsurv.coordination.adder import Adder
from fedsurv.coordination.job import Job
from fedsurv.link import wire
from fedsurv.privacy import tags
from fedsurv.privacy.masks import mask
from fedsurv.protocol import messages
from fedsurv.protocol.messages import STEP, Share, Total
from fedsurv.protocol.peers import adder_of
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refusal
from fedsurv.protocol.step import ZERO
from fedsurv.study import load_study
from fedsurv_client.answering.gate import Gate
from fedsurv_client.home.home import Home
from fedsurv_server.federation.registry import Federation
from fedsurv_server.simulation.in_process import InProcessGrid


class MockCoordinator:
    """Among peers, each request comes from the peer whose turn it is."""

    def __init__(self, consortium, study, run="a", validating=None, **job):
        plan = Plan.validating(load_study(study), validating) if validating else Plan(study=load_study(study))
        roster = Federation(consortium.federation).roster
        job = {
            "run": (run * 32)[:32],
            "roster": roster.fingerprint,
            "among_peers": plan.among_peers,
            "model": validating,
        } | job
        self.consortium, self.plan, self.names = consortium, plan, roster.names
        grid = InProcessGrid(
            {name: lambda message, name=name: self.deliver(name, message) for name in self.names}
        )
        self.adder = Adder(
            grid, Job(plan, self.names, **job), {name: node for node, name in grid.names.items()}
        )
        self.replica, self.opening = self.adder.replica, self.adder.opening
        self.totals = []
        self.restart_sites()

    def restart_sites(self):
        """As after a crash."""
        neighbours = (lambda step, own: []) if self.plan.among_peers else None
        self.gates = {name: Gate(Home(self.consortium.homes[name]), neighbours) for name in self.names}

    def deliver(self, name, message, asker=None):
        if self.plan.among_peers and not asker:
            asker = adder_of(messages.read(message, messages.Request)[0].step, self.names)
        return self.gates[name].answer(wire.decode(wire.encode(message)), asker)

    def request(self, step=None, total=None, **opening):
        step = self.replica.number if step is None else step
        total = total or self.adder.last_total
        return messages.request_content(self.opening.model_copy(update=opening), step, total)

    def send(self, content, name="site0", kind=STEP, asker=None):
        """The site's refusal, or else the body of its reply."""
        reply = self.deliver(name, Message(content, 2, kind), asker)
        return Refusal(reply.error.code) if reply.has_error() else reply.content["config"]["body"]

    def ask(self, name="site0", **request):
        return self.send(self.request(**request), name)

    def collect(self):
        return self.adder.obtain()

    def advance(self, total=None):
        total = total or self.collect()
        self.replica.advance(total)
        self.adder.last_total = total
        self.totals.append(total)

    def until(self, kind):
        """Follow the protocol until a query of this kind is due."""
        while not (self.replica.step and kind in self.replica.step.kinds):
            self.advance()
        return self

    def answers(self, total):
        step = self.replica.step
        return step.answers(step.take_apart(total.content, self.names))

    def bent(self, total, answers):
        """A total that gives ``answers`` to the queries that are due, with the tag of the true one."""
        step = self.replica.step
        tag = step.take_apart(total.content, self.names).tag
        sums, own = self._numbers(answers)
        return Total(absent=[], content=np.concatenate([sums, tag, ZERO, *own]).tobytes())

    def _numbers(self, answers):
        step = self.replica.step
        pairs = list(zip(step.queries, answers, strict=True))
        sums, own = zip(
            *(
                step.encode(each if query.summed else each[name] for query, each in pairs)
                for name in self.names
            ),
            strict=True,
        )
        return sums[0], own


class Colluder(MockCoordinator):
    """It also holds the last site, and so the key for tags. That site's shares are zero."""

    def __init__(self, consortium, study):
        super().__init__(consortium, study)
        self._secrets = Home(consortium.homes[self.names[-1]]).secrets()
        opening = self.replica.transcript
        self.advance()
        welcome = messages.Welcome.model_validate_json(self.totals[0].content)
        self._key = tags.open_key(self._secrets, welcome.dealer, welcome.tag_keys[-1], opening)

    def deliver(self, name, message, asker=None):
        step = self.replica.step
        if name != self.names[-1] or not step:
            return super().deliver(name, message, asker)
        sums, own = self._numbers(
            [q.blank() if q.summed else dict.fromkeys(self.names, q.blank()) for q in step.queries]
        )
        tag = self._tagger().tag(sums, [(len(self.names) - 1, own[-1])])
        added = mask(
            np.concatenate([sums, tags.tag_digits(tag), ZERO]), self._secrets, self.replica.transcript
        )
        content = messages.content_of(
            Share(queries=step.kinds, masked=True), added.tobytes() + own[-1].tobytes()
        )
        return Message(content, reply_to=message)

    def forged(self, answers):
        """A total that gives ``answers``, with a tag that passes."""
        sums, own = self._numbers(answers)
        tag = tags.tag_digits(self._tagger().tag(sums, enumerate(own)))
        return Total(absent=[], content=np.concatenate([sums, tag, ZERO, *own]).tobytes())

    def _tagger(self):
        return tags.Tagger(self._key, self.replica.transcript, len(self.names))
