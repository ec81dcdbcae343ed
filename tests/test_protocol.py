"""What a site refuses to answer, and what the coordinator refuses to use."""

import json

import numpy as np
import pytest
from flwr.app import Array, Message

from fedsurv import protocol
from fedsurv.errors import FedsurvError
from fedsurv.features import Encoder, all_terms
from fedsurv.link import wire
from fedsurv.protocol import Refusal
from fedsurv_client.app import answerer, build_app
from fedsurv_client.operations import Holding
from fedsurv_server.app import Job, run_job
from fedsurv_server.simulation.in_process import InProcessGrid
from fedsurv_server.sites import Sites
from support import dealt, patients, study_with


def answerers(study):
    holdings = {name: Holding.prepare(study, site) for name, site in dealt(study, patients(150)).items()}
    return {name: answerer(build_app(lambda *_, held=held: held)) for name, held in holdings.items()}


def first_reply(site_study, asked_study, request, weights=None):
    grid = InProcessGrid(answerers(site_study))
    return next(grid.send_and_receive(Sites(grid, asked_study, grid.names, 1).requests(request, weights)))


def test_a_site_refuses_another_study():
    reply = first_reply(study_with(rounds=5), study_with(rounds=6), protocol.CountRequest())
    assert reply.error.code == Refusal.OTHER_STUDY


def test_a_syndsurv_site_gives_no_exact_counts():
    study = study_with("syndsurv")
    assert first_reply(study, study, protocol.CountRequest()).error.code == Refusal.NOT_IN_STUDY


@pytest.mark.parametrize(("edges", "refused"), [([0, 300, 3000], False), ([0, 301, 3000], True)])
def test_a_site_sums_only_on_the_public_grid(edges, refused):
    study = study_with()
    encoder = Encoder(terms=all_terms(study.covariates), centre=[0] * 5, scale=[1] * 5)
    reply = first_reply(
        study, study, protocol.BaselineRequest(encoder=encoder, edges=edges), {"coef": np.zeros(5)}
    )
    assert reply.has_error() == refused


def test_an_exceptions_text_stays_at_the_site(monkeypatch, caplog):
    def fail(*_):
        raise ValueError("PATIENT-4711")

    monkeypatch.setattr("fedsurv_client.operations.sum_by_interval", fail)
    reply = first_reply(study_with(), study_with(), protocol.CountRequest())
    assert reply.error.code == Refusal.FAILED
    assert b"4711" not in wire.encode(reply)
    assert "PATIENT-4711" in caplog.text


def run_with_one_site_altering(study, message_type, alter):
    sites = answerers(study)
    honest = sites["site1"]

    def answer(message: Message):
        reply = honest(message)
        if message.metadata.message_type == message_type:
            alter(reply.content)
        return reply

    run_job(Job(study, 3), InProcessGrid(sites | {"site1": answer}))


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda content: content["arrays"].update(coef=Array(np.full(5, np.nan))), "not finite"),
        (lambda content: content["arrays"].update(coef=Array(np.zeros(6))), "wrong size"),
        (lambda content: content["arrays"].update(extra=Array(np.zeros(5))), "expected arrays"),
        (lambda content: content["metrics"].update({"num-examples": -5}), "number of patients"),
    ],
)
def test_a_bad_update_is_refused_naming_its_sender(alter, message):
    with pytest.raises(FedsurvError, match=f"'site1' was refused.*{message}"):
        run_with_one_site_altering(study_with(), "train", alter)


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
    def alter(content):
        upload = json.loads(content["config"]["upload"])
        change(upload)
        content["config"]["upload"] = json.dumps(upload).encode()

    with pytest.raises(FedsurvError, match=f"'site1' was refused.*{message}"):
        run_with_one_site_altering(study_with("syndsurv"), "query.upload", alter)
