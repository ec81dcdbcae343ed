"""One party's own copy of an analysis, which advances by one total at a time."""

import hashlib
from collections import Counter
from dataclasses import replace
from typing import Any, Generic, TypeVar

from fedsurv.errors import InputError
from fedsurv.protocol.analysis import Analysis, Run
from fedsurv.protocol.messages import Opening, Total, Welcome
from fedsurv.protocol.step import Step
from fedsurv.study.limits import MAX_MESSAGE_BYTES, NUMBER_BYTES

Result = TypeVar("Result")


class Replica(Generic[Result]):
    def __init__(self, analysis: Analysis[Result], opening: Opening, run: Run) -> None:
        self.plan = analysis.plan
        self.plan.check_masks(len(run.sites))
        self.sites = run.sites
        self.masked = self.plan.is_masked(len(run.sites))
        self.number = 0  # of the step that is due, and so of the totals that it has had
        self.step: Step | None = None  # None during the handshake, and at the end
        self.present = run.sites  # the contributors to the last total
        self.result: Result | None = None
        # Covers the opening and every total so far.
        self.transcript = hashlib.sha256(f"{opening.model_dump_json()} {run.among_peers}".encode()).digest()
        self.run = replace(run, masked=self.masked)
        self._analysis = analysis
        self._quotas = Counter(analysis.quotas())

    @property
    def may_lose_sites(self) -> bool:
        if self._analysis.keeps_its_sites and self.number > 1:
            return False
        return self.plan.fewest_sites(len(self.sites)) < len(self.sites)

    def contributors(self, total: Total) -> list[str]:
        """Raises ValueError unless the plan allows a total of just these sites."""
        absent = set(total.absent)
        present = [site for site in self.sites if site not in absent]
        known = total.absent == [site for site in self.sites if site in absent]
        enough = len(present) >= self.plan.fewest_sites(len(self.sites))
        if not (known and enough and (self.may_lose_sites or present == self.present)):
            raise ValueError("it is not from the sites that the study needs")
        return present

    def welcome(self, total: Total) -> Welcome:
        """Step 0's total."""
        welcome = Welcome.model_validate_json(total.content)
        present = self.contributors(total)
        fits = list(welcome.releases) == list(welcome.limits) == present and welcome.dealer == present[0]
        if not fits or len(welcome.tag_keys) != len(self.sites):
            raise ValueError("it does not fit the roster")
        if total.content != welcome.model_dump_json().encode():
            raise ValueError("it has something extra in it")
        return welcome

    def advance(self, total: Total) -> None:
        """Raises ``ImpossibleTotal``, or whatever else stops the analysis."""
        self.present = self.contributors(total)
        if not self.number:
            if not self.plan.upload:
                welcome = self.welcome(total)
                self.run = replace(self.run, site_limits=welcome.limits, earlier=welcome.earlier)
            self._procedure = self._analysis.procedure(self.run)
        answers: Any = self.step and self.step.answers(self.step.take_apart(total.content, self.present))
        self.transcript = hashlib.sha256(
            self.transcript + f"{total.absent}".encode() + total.content
        ).digest()
        self.number += 1
        try:
            queries = self._procedure.send(answers)
        except StopIteration as finished:
            self.step = None
            self.result = finished.value
            return
        self._quotas.subtract(type(query) for query in queries)
        if min(self._quotas.values()) < 0:
            raise RuntimeError("the analysis asks for more than it declares")
        step = Step(queries)
        # A grid that the study names, or many sites, can make more of a reply than the study alone shows.
        if (size := step.total_size(len(self.sites)) * NUMBER_BYTES) > 0.99 * MAX_MESSAGE_BYTES:
            raise InputError(
                f"the total of {', '.join(step.kinds)} would take {size / 2**20:,.0f} MB, which is more than "
                "can be sent; use fewer covariates, levels or points of the grid"
            )
        self.step = step
