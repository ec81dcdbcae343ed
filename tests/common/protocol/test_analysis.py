"""Procedures, and what holds every party to one."""

import numpy as np
import pytest

from fedsurv.analyses import ANALYSES, analysis_of
from fedsurv.analyses.adfed import DescentQuery
from fedsurv.analyses.census.counts import CountQuery
from fedsurv.analyses.census.differences import DifferenceQuery
from fedsurv.analyses.census.groups import GroupDifferenceQuery
from fedsurv.analyses.census.points import PointQuery
from fedsurv.analyses.census.selection import LevelQuery
from fedsurv.analyses.exact_cox import ExactCoxAnalysis
from fedsurv.analyses.likelihood import NewtonQuery
from fedsurv.analyses.rounds import FedAvgAnalysis
from fedsurv.analyses.syndsurv_joint import NoisyQuery
from fedsurv.protocol.analysis import together
from fedsurv.protocol.layout import flatten, unflatten
from fedsurv.protocol.plan import Plan
from fedsurv.stats.cox import CoxDiagnostics
from fedsurv.study.methods import METHODS
from fedsurv_server.simulation.simulate import federate
from support import dealt, patients, study_with


def test_a_typed_reply_comes_back_from_its_vector():
    blank = {"b": CoxDiagnostics.zeros(2), "a": {3: np.zeros((2, 0)), 1: 0.0}}
    values = np.arange(len(flatten(blank)), dtype=float)
    filled = unflatten(blank, values)
    assert (filled["a"][1], filled["a"][3].shape, filled["b"].sums.log_likelihood) == (0, (2, 0), 1)
    assert filled["b"].sums.information.tolist() == [[4, 5], [5, 6]]  # it is symmetric
    np.testing.assert_array_equal(flatten(filled), values)


def test_procedures_of_different_lengths_share_their_round_trips():
    def asking(*rounds):
        answers = []
        for queries in rounds:
            answers += yield queries
        return answers

    all_three = together(asking("ab", "c"), asking(), asking("d", "e", "fg"))
    assert all_three.send(None) == list("abd")
    assert all_three.send("ABD") == list("ce")
    assert all_three.send("CE") == list("fg")
    with pytest.raises(StopIteration) as finished:
        all_three.send("FG")
    assert finished.value.value == [list("ABC"), [], list("DEFG")]


def test_two_whole_analyses_advance_in_the_same_round_trips(monkeypatch):
    class Both(ExactCoxAnalysis):
        def parts(self):
            return ExactCoxAnalysis(self.plan), FedAvgAnalysis(Plan(study=rounds))

        def quotas(self):
            first, second = (part.quotas() for part in self.parts())
            return {kind: first.get(kind, 0) + second.get(kind, 0) for kind in first | second}

        def procedure(self, run):
            return together(*(part.procedure(run) for part in self.parts()))

    exact, rounds = study_with("cox"), study_with(rounds=9)
    sites = dealt(exact, patients(300))
    alone = [federate(study, sites, 0) for study in (exact, rounds)]
    monkeypatch.setitem(ANALYSES, "cox", Both)
    both = federate(exact, sites, 0)
    assert both.traffic.busiest.round_trips == max(each.traffic.busiest.round_trips for each in alone)
    for findings, own in zip(both.findings, alone, strict=True):
        assert findings.fit.model.description == own.findings.fit.model.description
        assert findings.scored.performance == own.findings.scored.performance
    sent = both.traffic.replies["site0"]
    assert sum(each.bytes for each in sent.values()) == both.traffic.costs["site0"].bytes_sent
    assert sent[CountQuery].messages == 1


@pytest.mark.parametrize("name", METHODS)
def test_a_run_asks_all_that_its_approval_lists(name):
    study = study_with(name)
    sent = federate(study, dealt(study, patients(600)), 0).traffic.replies["site0"]
    quotas = analysis_of(Plan(study=study)).quotas()
    assert set(sent) == set(quotas) - {PointQuery, GroupDifferenceQuery}  # there is no earlier run
    until_done = (NewtonQuery, LevelQuery, DifferenceQuery, GroupDifferenceQuery, PointQuery, NoisyQuery)
    until_done += (DescentQuery,)
    assert all(sent[kind].messages == quota for kind, quota in quotas.items() if kind not in until_done)


def test_nothing_is_asked_beyond_what_the_approval_lists(monkeypatch):
    monkeypatch.setattr(ExactCoxAnalysis, "fitting_quotas", lambda _: {NewtonQuery: 2})
    with pytest.raises(RuntimeError, match="more than it declares"):
        federate(study_with("cox"), dealt(study_with("cox"), patients(100)), 0)
