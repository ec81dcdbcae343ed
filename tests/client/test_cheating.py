"""A coordinator that cheats, against real homes with the default policy."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from consortium import Consortium, method
from fedsurv.analyses.assessment.offers import Offer
from fedsurv.analyses.likelihood import NewtonQuery
from fedsurv.privacy import fixed_point
from fedsurv.protocol.messages import NO_TOTAL, Total
from fedsurv.protocol.refusals import Refusal
from fedsurv.protocol.step import Step
from mock_coordinator import MockCoordinator
from support import patients


def coordinator_of(folder, name="cox", **settings):
    consortium = Consortium(folder, peers=name == "adfed")
    return MockCoordinator(consortium, consortium.approve(method(name, **settings)))


def refused_everywhere(coordinator, content, refusal, monkeypatch, **options):
    """And logged, with nothing computed."""
    with monkeypatch.context() as patch:
        patch.setattr(Step, "compute", lambda *_: pytest.fail("a site read its patients"))
        for name in coordinator.names:
            before = len(coordinator.consortium.log(name))
            assert coordinator.send(content, name, **options) == refusal
            request, answer = coordinator.consortium.log(name)[before:]
            assert (request["event"], answer["event"]) == ("request", "refusal")
            assert answer["reason"] == refusal.reason


def passing_on(coordinator, total):
    return coordinator.request(coordinator.replica.number + 1, total)


def steep_descent(sums):
    return replace(sums, weights=np.random.default_rng(0).normal(size=sums.weights.shape) * 1e6)


def steep_round(sums):
    return replace(sums, weights={"coef": np.full(5, 1e6 * sums.patients)})


def flat_moments(moments):
    return replace(moments, squares=moments.total**2 / moments.observed * (1 + 1e-10))


def crowded_intervals(counts):
    """So that no interval is merged, and a baseline is asked for where one patient's follow-up ends."""
    table = replace(counts.fine.table, events=counts.fine.table.events + 5)
    return replace(counts, fine=replace(counts.fine, table=table))


def crowded_risks(counts):
    """So that a calibration group is cut around one patient."""
    return replace(counts, by_risk=counts.by_risk + 100 * (counts.by_risk == 1))


@pytest.mark.parametrize(
    ("name", "kind", "bend"),
    [
        ("adfed", "query.descent", steep_descent),
        ("fedavg", "train", steep_round),
        ("cox", "query.newton", lambda sums: replace(sums, gradient=1e6 * sums.gradient)),
        ("cox", "query.newton", lambda sums: replace(sums, gradient=0 * sums.gradient)),  # never fitted
        ("cox", "query.moments", flat_moments),
        ("cox", "query.counts", crowded_intervals),
        ("cox", "query.risk_counts", crowded_risks),
    ],
)
def test_no_weight_model_grid_or_cut_can_be_chosen_by_bending_a_total(
    tmp_path, monkeypatch, name, kind, bend
):
    coordinator = coordinator_of(tmp_path, name).until(kind)
    true = coordinator.collect()
    answers = [
        bend(answer) if asked == kind else answer
        for asked, answer in zip(coordinator.replica.step.kinds, coordinator.answers(true), strict=True)
    ]
    refused_everywhere(
        coordinator, passing_on(coordinator, coordinator.bent(true, answers)), Refusal.UNVERIFIED, monkeypatch
    )


def with_header(content, change):
    return RecordDict(
        {"config": ConfigRecord({**content["config"], "header": change(content["config"]["header"])})}
    )


EXTRAS = {
    "weights": lambda c: RecordDict({**c, "arrays": ArrayRecord({"coef": Array(np.full(5, 1e6))})}),
    "an empty record": lambda c: RecordDict({**c, "more": MetricRecord()}),
    "a renamed record": lambda c: RecordDict({"other": c["config"]}),
    "a key": lambda c: RecordDict({"config": ConfigRecord({**c["config"], "cuts": [1, 2]})}),
    "a field": lambda c: with_header(c, lambda text: text[:-1] + ',"grids":[[0,1,3000]]}'),
    "a repeated field": lambda c: with_header(c, lambda text: '{"step":9,' + text[1:]),
    "a space": lambda c: with_header(c, lambda text: text + " "),
}


def test_a_message_with_anything_extra_is_refused(tmp_path, monkeypatch):
    """So no two different questions can hash alike, and leave under masks that cancel."""
    coordinator = coordinator_of(tmp_path)
    in_handshake = coordinator.request(total=Total(absent=[], content=b"x"))
    refused_everywhere(coordinator, in_handshake, Refusal.BAD_REQUEST, monkeypatch)
    honest = coordinator.until("query.newton").request()
    for extra in EXTRAS.values():
        refused_everywhere(coordinator, extra(honest), Refusal.BAD_REQUEST, monkeypatch)
    refused_everywhere(coordinator, honest, Refusal.BAD_REQUEST, monkeypatch, kind="query.baseline")
    hashes = [entry["sha256"] for entry in coordinator.consortium.log("site0") if entry["event"] == "request"]
    assert len(set(hashes[-len(EXTRAS) - 1 :])) == len(EXTRAS) + 1
    coordinator.until("query.validation")  # none of that used a step up


def test_two_large_sites_do_not_give_away_a_site_of_one_patient(tmp_path, monkeypatch):
    consortium = Consortium(tmp_path)
    patients(1, seed=9).to_csv(consortium.tables["site2"], index=False)
    coordinator = MockCoordinator(consortium, consortium.approve(method("cox"))).until("query.offer")
    true = coordinator.collect()
    *others, offers, merges = coordinator.answers(true)
    assert (offers["site2"] == Offer.WITHHELD).all()
    lie = coordinator.bent(true, [*others, offers | {"site2": offers["site1"]}, merges])
    refused_everywhere(coordinator, passing_on(coordinator, lie), Refusal.UNVERIFIED, monkeypatch)

    # Told the truth, one large site withholds all of its own accord.
    coordinator = MockCoordinator(consortium, consortium.approve(method("cox")), "b").until("query.figures")
    figures = coordinator.answers(coordinator.collect())[-1]
    assert [figures[name].patients for name in coordinator.names] == [300, 0, 0]
    assert not any(summary.any() for summary in figures["site1"].covariates.values())


def test_a_refusal_uses_up_the_run(tmp_path, monkeypatch):
    """Otherwise each of many overflows would tell a little about the site's own sums."""
    coordinator, computed = coordinator_of(tmp_path).until("query.newton"), []

    def overflowing(query, site):
        computed.append(site.name)
        return replace(query.blank(), log_likelihood=-(2.0**60))

    with monkeypatch.context() as patch:
        patch.setattr(NewtonQuery, "compute", overflowing)
        assert [coordinator.ask(name) for name in coordinator.names] == [Refusal.OVERFLOW] * 3
    assert computed == coordinator.names
    for _ in range(2):
        refused_everywhere(coordinator, coordinator.request(), Refusal.OVERFLOW, monkeypatch)
        refused_everywhere(coordinator, passing_on(coordinator, NO_TOTAL), Refusal.OVERFLOW, monkeypatch)
        refused_everywhere(
            coordinator, coordinator.request(0, NO_TOTAL, run="b" * 32), Refusal.OTHER_RUN, monkeypatch
        )
        coordinator.restart_sites()


def flipped(total, byte):
    content = bytearray(total.content)
    content[byte] ^= 1
    return total.model_copy(update={"content": bytes(content)})


def reordered(total):
    numbers = np.frombuffer(total.content, "V16").copy()
    numbers[[1, 2]] = numbers[[2, 1]]
    return total.model_copy(update={"content": numbers.tobytes()})


CHEATS = {
    "last bit": lambda c, true: flipped(true, 0),
    "tag": lambda c, true: flipped(true, -32),
    "zero": lambda c, true: flipped(true, -1),
    "longer": lambda c, true: true.model_copy(update={"content": true.content + bytes(16)}),
    "replayed": lambda c, true: c.totals[-1],
    "reordered": lambda c, true: reordered(true),
    "omitted": lambda c, true: NO_TOTAL,
    "one share": lambda c, true: Total(absent=[], content=c.ask("site1")),
    "without a site": lambda c, true: true.model_copy(update={"absent": ["site2"]}),
    "an unknown site": lambda c, true: true.model_copy(update={"absent": ["x"]}),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_total_that_is_not_the_true_one_ends_the_run(tmp_path, monkeypatch, cheat):
    coordinator = coordinator_of(tmp_path, "fedavg").until("train")
    coordinator.advance()
    true = coordinator.collect()
    refused_everywhere(
        coordinator,
        passing_on(coordinator, CHEATS[cheat](coordinator, true)),
        Refusal.UNVERIFIED,
        monkeypatch,
    )
    coordinator.restart_sites()
    refused_everywhere(coordinator, passing_on(coordinator, true), Refusal.UNVERIFIED, monkeypatch)


def test_steps_cannot_be_skipped_repeated_or_taken_from_another_run(tmp_path, monkeypatch):
    earlier = coordinator_of(tmp_path, "fedavg").until("train")
    number, true = earlier.replica.number, earlier.collect()
    refused_everywhere(earlier, earlier.request(number + 2, true), Refusal.OUT_OF_STEP, monkeypatch)
    refused_everywhere(
        earlier, earlier.request(number - 1, earlier.totals[-2]), Refusal.ANSWERED, monkeypatch
    )
    refused_everywhere(
        earlier, earlier.request(number, flipped(earlier.totals[-1], 0)), Refusal.ANSWERED, monkeypatch
    )
    refused_everywhere(earlier, earlier.request(seed=1), Refusal.OTHER_RUN, monkeypatch)

    later = MockCoordinator(earlier.consortium, earlier.consortium.approve(method("fedavg")), "b").until(
        "train"
    )
    assert later.answers(later.collect())[0].starting_loss == later.answers(true)[0].starting_loss
    refused_everywhere(later, passing_on(later, true), Refusal.UNVERIFIED, monkeypatch)


def test_sites_cannot_be_given_different_totals(tmp_path):
    coordinator = coordinator_of(tmp_path).until("query.newton")
    true = coordinator.collect()
    assert coordinator.send(passing_on(coordinator, flipped(true, 0)), "site2") == Refusal.UNVERIFIED
    assert coordinator.consortium.log("site2")[-1]["event"] == "refusal"
    coordinator.advance(true)
    # The others have answered, but without the third site's masks their shares add up to noise.
    shares = [
        fixed_point.from_bytes(coordinator.ask(name), coordinator.replica.step.share_size)
        for name in ("site0", "site1")
    ]
    assert (abs(fixed_point.decode(fixed_point.carry(np.sum(shares, 0, np.int64)))) > 1e9).all()


def test_sites_cannot_be_given_different_seeds(tmp_path):
    coordinator = coordinator_of(tmp_path, "fedavg")
    honest = coordinator.deliver

    def with_another_seed(name, message, asker=None):
        if name == "site2":
            message.content = coordinator.request(seed=1)
        return honest(name, message)

    coordinator.deliver = with_another_seed
    coordinator.advance()
    assert coordinator.ask("site2") == Refusal.UNVERIFIED


def test_a_peer_that_asks_out_of_turn_is_refused(tmp_path, monkeypatch):
    coordinator = coordinator_of(tmp_path, "adfed").until("query.moments")
    assert coordinator.replica.number == 4  # so it is site1's turn
    with monkeypatch.context() as patch:
        patch.setattr(Step, "compute", lambda *_: pytest.fail("a site read its patients"))
        assert coordinator.send(coordinator.request(), "site2", asker="site0") == Refusal.OUT_OF_TURN
    logged = coordinator.consortium.log("site2")[-1]
    assert (logged["event"], logged["peer"], logged["step"]) == ("refusal", "site0", 4)
    assert isinstance(coordinator.send(coordinator.request(), "site2", asker="site1"), bytes)


def test_without_masks_a_total_is_verified_all_the_same(tmp_path, monkeypatch):
    consortium = Consortium(tmp_path)
    consortium.set_policy("allow_unmasked = true")
    study = consortium.approve(method("cox", min_sites=2))
    coordinator = MockCoordinator(consortium, study).until("query.newton")
    step = coordinator.replica.step
    shares = {
        name: fixed_point.from_bytes(coordinator.ask(name), step.share_size) for name in coordinator.names
    }
    # It is the true total of two sites, but an exact fit keeps the sites that it began with.
    of_two = Total(absent=["site2"], content=step.add(list(shares.items())[:2])[1])
    assert coordinator.send(passing_on(coordinator, of_two), "site0") == Refusal.UNVERIFIED
    assert (
        coordinator.send(
            passing_on(coordinator, flipped(Total(absent=[], content=step.add(shares.items())[1]), 0)),
            "site1",
        )
        == Refusal.UNVERIFIED
    )


def test_a_model_is_scored_from_the_sites_own_copy(tmp_path):
    """No request carries weights, not even those of the model that was approved."""
    coordinator = coordinator_of(tmp_path)
    consortium, model = coordinator.consortium, coordinator.adder.run().findings.fit.model
    model.save(tmp_path / "model")
    study = consortium.approve(method("cox"), "--validate", tmp_path / "model")
    other = replace(model, weights=model.weights | {"coef": -model.weights["coef"]})
    scoring = MockCoordinator(consortium, study, "b", validating=model, model=other)
    assert scoring.adder.run().findings.scored.performance.measures["c_index"].value > 0.65

    consortium.approve_at("site0", study, "--validate", tmp_path / "model")
    [copy] = consortium.homes["site0"].glob("models/*")
    other.save(copy)
    assert MockCoordinator(consortium, study, "c", validating=model).ask() == Refusal.STORAGE
