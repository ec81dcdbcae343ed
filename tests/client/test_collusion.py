"""A coordinator who also holds one site, and so can give any total a tag that passes."""

from dataclasses import replace

import numpy as np
import pytest

from consortium import Consortium, method
from fedsurv.analyses.rounds import UNITS_PER_MOVE
from fedsurv.models import steepness
from fedsurv.protocol.refusals import Refusal
from mock_coordinator import Colluder
from support import patients
from threshold_method import recovered_rows

STUDIES = {
    "adfed": method("adfed"),
    "fedavg": method("fedavg", model="logistic", local_steps=1, ridge=0.0, rounds=141),
}
# Along each number, and in the mixed direction that tells patients apart best.
DIRECTIONS = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0.5, 0.6, 0.3, -0.4, 0.37], [-0.7, 0.7, 0, 0, 0]])


def colluder_of(folder, text):
    consortium = Consortium(folder, peers='"adfed"' in text, frame=patients(1350))
    return Colluder(consortium, consortium.approve(text))


@pytest.mark.parametrize("understate", [1, 0.001])
@pytest.mark.parametrize("name", STUDIES)
def test_the_threshold_method_recovers_no_row(tmp_path, monkeypatch, name, understate):
    attack = {"understate": understate, "directions": DIRECTIONS}
    assert recovered_rows(colluder_of(tmp_path / "limited", STUDIES[name]), **attack) == 0
    # The method works, and it is the limits that stop it. An understated scale gets past the public one.
    for limit in ("LARGEST_SD", "LARGEST_MEAN", *["LONGEST_COEF"] * (understate == 1)):
        monkeypatch.setattr(steepness, limit, 1e9)
    assert recovered_rows(colluder_of(tmp_path / "unlimited", STUDIES[name]), **attack) >= 5


def more_events(counts):
    table = replace(counts.fine.table, events=counts.fine.table.events + 5)
    return replace(counts, fine=replace(counts.fine, table=table))


def negated(strata):
    return {0: replace(strata[0], exposure=-strata[0].exposure)}


def scaled_weights(factor):
    return lambda sums: replace(sums, weights={name: array * factor for name, array in sums.weights.items()})


def past_the_largest_move(sums):
    return replace(
        sums, weights={name: 0 * array + 1.01 * UNITS_PER_MOVE for name, array in sums.weights.items()}
    )


@pytest.mark.parametrize(
    ("study", "kind", "bend"),
    [
        (method("cox"), "query.counts", lambda c: replace(c, held_out=-1.0)),
        (method("cox"), "query.counts", lambda c: replace(c, lost_before_horizon=0.5)),
        (method("cox"), "query.counts", more_events),
        (method("cox"), "query.moments", lambda m: replace(m, squares=0.9 * m.total**2 / m.observed)),
        (
            method("cox"),
            "query.moments",
            lambda m: replace(m, total=m.total * [9, 1, 1, 1, 1], squares=m.squares * [81, 1, 1, 1, 1]),
        ),
        (method("cox"), "query.moments", lambda m: replace(m, observed=m.observed + 1)),
        (method("cox"), "query.newton", lambda s: replace(s, log_likelihood=1.0)),
        (method("cox"), "query.newton", lambda s: replace(s, gradient=1e6 * s.gradient)),
        (method("cox"), "query.newton", lambda s: replace(s, information=-s.information)),
        (method("cox"), "query.baseline", lambda s: replace(s, strata=negated(s.strata))),
        (
            method("cox"),
            "query.risk_counts",
            lambda c: replace(c, by_risk=c.by_risk + 100 * (c.by_risk == 1)),
        ),
        (method("fedavg"), "train", scaled_weights(1e6)),
        (method("fedavg"), "train", lambda s: replace(s, patients=s.patients - 1)),
        (method("fedadam", model="deephit"), "train", past_the_largest_move),
        (method("adfed"), "query.descent", lambda s: replace(s, weights=1e6 * s.weights)),
    ],
)
def test_a_total_or_step_that_honest_sites_could_not_give_is_refused(tmp_path, study, kind, bend):
    colluder = colluder_of(tmp_path, study).until(kind)
    true = colluder.answers(colluder.collect())
    bent = [
        bend(each) if asked == kind else each
        for asked, each in zip(colluder.replica.step.kinds, true, strict=True)
    ]
    following = colluder.replica.number + 1
    assert colluder.ask("site0", step=following, total=colluder.forged(bent)) == Refusal.IMPOSSIBLE
    assert colluder.consortium.log("site0")[-1]["reason"] == Refusal.IMPOSSIBLE.reason
    assert colluder.ask("site0", step=following, total=colluder.forged(true)) == Refusal.IMPOSSIBLE
    assert isinstance(colluder.ask("site1", step=following, total=colluder.forged(true)), bytes)


def test_a_step_is_used_up_before_it_is_computed(tmp_path, monkeypatch):
    """A crash while computing does not buy a second question."""
    colluder = colluder_of(tmp_path, method("cox")).until("query.newton")
    [sums], following = colluder.answers(colluder.collect()), colluder.replica.number + 1
    first, second = (colluder.forged([replace(sums, gradient=sums.gradient * factor)]) for factor in (1, 2))

    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fedsurv.protocol.step.Step.compute", crash)
        with pytest.raises(KeyboardInterrupt):
            colluder.ask(step=following, total=first)
    colluder.restart_sites()
    assert colluder.ask(step=following, total=second) == Refusal.ANSWERED
    assert isinstance(colluder.ask(step=following, total=first), bytes)
