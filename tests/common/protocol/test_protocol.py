"""What a site refuses to answer, and what the coordinator refuses to use."""

import json

import numpy as np
import pytest
from flwr.app import Array, Message
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsurv.coordination.job import Job
from fedsurv.design.design import Encoder, all_terms
from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.models.central import fit_central
from fedsurv.protocol import records, requests
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refusal
from fedsurv_server.app import run_job
from fedsurv_server.simulation.in_process import InProcessGrid
from fedsurv_server.simulation.simulate import cast
from support import cohort_of, dealt, patients, study_with


def answerers(study, frame=None, sites=3):
    cohorts = dealt(study, patients(150) if frame is None else frame, sites)
    return {name: part.answerer() for name, part in cast(study, cohorts).items()}


def first_reply(site_study, asked_study, request, weights=None):
    sites = answerers(site_study)
    wire.act_as_coordinator()
    plan = Plan(study=asked_study).hash
    envelope = records.Envelope(plan=plan, run="a" * 32, step=1, roster="", participants=list(sites))
    content = envelope.around(records.request_content(request, weights))
    return sites["site0"](Message(content, 2, request.message_type))


def test_a_site_refuses_another_study():
    reply = first_reply(study_with(rounds=5), study_with(rounds=6), requests.CountRequest())
    assert reply.error.code == Refusal.NOT_APPROVED


def test_a_syndsurv_site_gives_no_exact_counts():
    study = study_with("syndsurv")
    assert first_reply(study, study, requests.CountRequest()).error.code == Refusal.PAST_APPROVAL


@pytest.mark.parametrize(
    ("grid", "coef", "refused"),
    [
        ([0, 300, 3000], [0] * 5, False),
        ([0, 301, 3000], [0] * 5, True),
        ([0, 3000], [np.nan] * 5, True),
        ([0, 3000], [0] * 9, True),
    ],
)
def test_a_site_checks_the_grid_and_the_weights(grid, coef, refused):
    study = study_with()
    encoder = Encoder(terms=all_terms(study.covariates), centre=[0] * 5, scale=[1] * 5)
    request = requests.BaselineRequest(encoder=encoder, edges=[0, 3000], grids=[grid])
    reply = first_reply(study, study, request, {"coef": np.array(coef, dtype=float)})
    assert (reply.has_error() and reply.error.code == Refusal.BAD_REQUEST) == refused


@pytest.mark.parametrize("shift", [0, 1])
def test_a_site_scores_only_the_weights_that_the_models_hash_covers(shift):
    study = study_with("cox")
    model = fit_central(study, cohort_of(study, patients(100)), 0).model
    request = requests.RiskCountRequest(model=model.description, held_out=False)
    reply = first_reply(study, study, request, model.weights | {"coef": model.weights["coef"] + shift})
    assert reply.has_error() == bool(shift)


def test_an_exceptions_text_stays_at_the_site(monkeypatch, caplog):
    def fail(*_):
        raise ValueError("PATIENT-4711")

    monkeypatch.setattr("fedsurv_client.operations.interval_of", fail)
    reply = first_reply(study_with(), study_with(), requests.CountRequest())
    assert reply.error.code == Refusal.FAILED
    assert b"PATIENT" not in wire.encode(reply)
    assert "PATIENT-4711" in caplog.text


def run_watching(study, watch, frame=None, sites=3):
    """``watch`` sees, and may alter, each reply of one site."""
    answering = answerers(study, frame, sites)
    honest = answering["site1"]

    def answer(message):
        reply = honest(message)
        watch(message.metadata.message_type, reply.content)
        return reply

    return run_job(Job(Plan(study=study), list(answering)), InProcessGrid(answering | {"site1": answer}))


@pytest.mark.parametrize(
    ("sites", "name", "array", "message"),
    [
        (2, "weights.coef", np.full(5, np.nan), "not finite"),
        (2, "weights.coef", np.full(5, 1e300), "too large"),
        (2, "weights.coef", np.zeros(6), "wrong size"),
        (2, "weights.coef", np.zeros(10**6), "too large"),
        (2, "extra", np.zeros(5), "expected arrays"),
        (3, "masked", np.zeros((10**5, 4), dtype=np.uint32), "too large"),
    ],
)
def test_a_bad_update_is_refused_naming_its_sender(sites, name, array, message):
    def alter(kind, content):
        if kind == "train":
            content["arrays"][name] = Array(array)

    with pytest.raises(FedsurvError, match=f"'site1' was refused.*{message}"):
        run_watching(study_with(), alter, sites=sites)


def test_a_corrupt_masked_update_does_not_enter_the_model():
    def alter(kind, content):
        if kind == "train":
            content["arrays"]["masked"] = Array(content["arrays"]["masked"].numpy()[::-1].copy())

    with pytest.raises(FedsurvError, match="step 3 was not used: the masks did not cancel"):
        run_watching(study_with(), alter)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda upload: upload["time"].pop(), "1000 rows"),
        (lambda upload: upload["values"][3].__setitem__(2, 7), "'stage' has a value"),
        (lambda upload: upload["time"].__setitem__(0, -1), "outside the study's follow-up"),
        (lambda upload: upload["statistics"]["means"]["values"].pop(), "do not fit"),
        (lambda upload: upload["statistics"]["means"].update(noise=0), "noise"),
    ],
)
def test_a_bad_upload_is_refused_naming_its_sender(change, message):
    def alter(_, content):
        upload = json.loads(content["config"]["upload"])
        change(upload)
        content["config"]["upload"] = json.dumps(upload).encode()

    with pytest.raises(FedsurvError, match=f"'site1' was refused.*{message}"):
        run_watching(study_with("syndsurv"), alter)


@pytest.mark.parametrize("method", ["cox", "fedavg"])
def test_every_sum_leaves_masked(method):
    replies = []
    run_watching(
        study_with(method), lambda kind, content: replies.append((kind, content["arrays"])), patients(900)
    )
    assert {kind for kind, arrays in replies if list(arrays) != ["masked"]} == {
        "query.offer",
        "query.figures",
    }
    top_digits = np.concatenate(
        [arrays["masked"].numpy()[:, 3] for _, arrays in replies if "masked" in arrays]
    )
    assert 0.4 < np.mean(top_digits / 2**32) < 0.6
    assert len(np.unique(top_digits)) > 0.99 * len(top_digits)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from(["cox", "fedavg"]))
def test_no_replys_shape_depends_on_a_patients_event_time(seed, method):
    """Times are moved within their public intervals, and made to tie or not."""
    study = study_with(method, **({"rounds": 1} if method == "fedavg" else {}))
    frame, edges = patients(400, seed), np.array(study.outcome.edges)
    interval = np.searchsorted(edges[1:-1], frame.days)
    shapes = []
    for place in (0.5, np.random.default_rng(seed).uniform(0.01, 0.99, 400)):
        seen = {}
        moved = frame.assign(days=edges[interval] + place * np.diff(edges)[interval])

        def note(kind, content, seen=seen):
            # The number of calibration groups is the coordinator's choice, from counts by risk.
            seen[kind] = {
                name: array.shape for name, array in content["arrays"].items() if name != "calibration"
            }

        run_watching(study, note, moved, sites=2)
        shapes.append({kind: each for kind, each in seen.items() if kind != "query.figures"})
    assert shapes[0] == shapes[1]
