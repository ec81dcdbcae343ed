"""What a site refuses to answer, and what the coordinator refuses to use."""

import json

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsurv import __version__
from fedsurv.coordination.job import Job
from fedsurv.errors import FedsurvError
from fedsurv.link import wire
from fedsurv.privacy import fixed_point
from fedsurv.protocol.messages import PROTOCOL
from fedsurv.protocol.plan import Plan
from fedsurv.protocol.refusals import Refusal
from fedsurv_server.app import run_job
from fedsurv_server.simulation.in_process import InProcessGrid
from fedsurv_server.simulation.simulate import cast
from support import dealt, patients, study_with


def answerers(study, frame=None, sites=3):
    cohorts = dealt(study, patients(150) if frame is None else frame, sites)
    return {name: part.answerer() for name, part in cast(study, cohorts).items()}


def run_watching(study, watch, frame=None, sites=3):
    """``watch`` sees, and may alter, the header and body of each reply of one site."""
    answering = answerers(study, frame, sites)
    honest = answering["site1"]

    def answer(message):
        reply = honest(message)
        if reply.has_content():
            fields = reply.content["config"]
            watch(json.loads(fields["header"]).get("queries", []), fields)
        return reply

    return run_job(Job(Plan(study=study), list(answering)), InProcessGrid(answering | {"site1": answer}))


def numbers(fields):
    return np.frombuffer(fields["body"], "<u4").reshape(-1, 4)


def test_an_honest_reply_holds_the_sites_own_sums():
    """Two sites are not masked, so the reply can be read."""
    replies, frame = {}, patients(150)
    run_watching(
        study_with("cox"), lambda kinds, fields: replies.setdefault(tuple(kinds), numbers(fields)), frame, 2
    )
    before_the_tag = fixed_point.decode(replies["query.intervals", "query.moments"])[:-3]
    observed, total, squares = before_the_tag[-15:].reshape(3, 5)
    age = (frame.age[1::2] - 30) / 60
    assert (observed[0], total[0], squares[0]) == pytest.approx((75, age.sum(), (age**2).sum()))


def test_an_exceptions_text_stays_at_the_site(monkeypatch, caplog):
    def fail(*_):
        raise ValueError("PATIENT-4711")

    monkeypatch.setattr("fedsurv.analyses.census.counts.fine_counts", fail)
    answering, replies = answerers(study_with()), []
    grid = InProcessGrid(
        {n: lambda m, own=own: replies.append(own(m)) or replies[-1] for n, own in answering.items()}
    )
    with pytest.raises(FedsurvError, match="could not work out its reply"):
        run_job(Job(Plan(study=study_with()), list(answering)), grid)
    assert replies[-1].error.code == Refusal.FAILED
    assert b"PATIENT" not in wire.encode(replies[-1])
    assert "PATIENT-4711" in caplog.text


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("body", lambda body: body + bytes(16), "bytes where"),
        ("body", lambda body: body[:-1], "bytes where"),
        ("body", lambda body: "text", "lacks a header or a body"),
        ("header", lambda text: text.replace("train", "query.newton"), "another query"),
        ("header", lambda text: text.replace("true", "false"), "another query"),
        ("header", lambda text: text[:-1] + ',"note":1}', "note: unknown key"),
        ("extra", lambda _: 1, "something extra"),
    ],
)
def test_a_bad_share_is_refused_naming_its_sender(field, change, message):
    def alter(kinds, fields):
        if kinds == ["train"]:
            fields[field] = change(fields.get(field))

    with pytest.raises(FedsurvError, match=f"'site1' was refused.*{message}"):
        run_watching(study_with(), alter)


@pytest.mark.parametrize(
    ("sites", "row", "digit", "message"),
    [
        (3, -1, 0, "step 5 was not used: the masks did not cancel"),
        (3, 0, 2, "step 5 was not used: honest sites could not"),
        (2, 4, 3, "step 5 was not used: honest sites could not"),
        (3, 4, 0, "'site0' refused: the total that it was given is not the sum"),
    ],
)
def test_a_corrupt_share_does_not_enter_the_model(sites, row, digit, message):
    def alter(kinds, fields):
        if kinds == ["train"]:
            corrupt = numbers(fields).copy()
            corrupt[row, digit] += np.uint32(1)
            fields["body"] = corrupt.tobytes()

    with pytest.raises(FedsurvError, match=message):
        run_watching(study_with(), alter, sites=sites)


@pytest.mark.parametrize("method", ["cox", "syndsurv"])
def test_a_site_of_another_protocol_is_named_with_both_versions(method):
    def newer(_, fields):
        fields["header"] = fields["header"].replace(f'"protocol":{PROTOCOL}', '"protocol":99,"more":1')

    with pytest.raises(
        FedsurvError, match=f"'site1' was refused: the message is in protocol 99, and .* protocol {PROTOCOL}"
    ):
        run_watching(study_with(method), newer)

    # This is what 0.1.0 answers to a kind of message that it does not know.
    older = answerers(study_with(method)) | {"site2": lambda asked: Message(Error(102, ""), reply_to=asked)}
    with pytest.raises(
        FedsurvError, match=f"'site2' refused: it speaks protocol 1.*speaks protocol {PROTOCOL}"
    ):
        run_job(Job(Plan(study=study_with(method)), list(older)), InProcessGrid(older))


@pytest.mark.parametrize("method", ["cox", "syndsurv"])
def test_each_sites_release_is_recorded(method):
    def other_release(_, fields):
        fields["header"] = fields["header"].replace(__version__, "0.2.7")

    releases = run_watching(study_with(method), other_release).releases
    assert releases == {"site0": __version__, "site1": "0.2.7", "site2": __version__}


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
    def alter(_, fields):
        upload = json.loads(fields["body"])
        change(upload)
        fields["body"] = json.dumps(upload).encode()

    with pytest.raises(FedsurvError, match=f"'site1' was refused.*{message}"):
        run_watching(study_with("syndsurv"), alter)


@pytest.mark.parametrize("method", ["cox", "fedavg"])
def test_every_sum_leaves_masked(method):
    sums = []
    unmasked = {"query.offer": 7, "query.figures": 64, "query.left_out": 51}  # the site's own figures

    def note(kinds, fields):
        own = sum(size for kind, size in unmasked.items() if kind in kinds)
        sums.append(numbers(fields)[: len(numbers(fields)) - own])

    run_watching(study_with(method), note, patients(900))
    top_digits = np.concatenate(sums)[:, 3]
    assert 0.4 < np.mean(top_digits / 2**32) < 0.6
    assert len(np.unique(np.concatenate(sums)[:, 2:], axis=0)) == len(top_digits)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from(["cox", "fedavg"]))
def test_no_replys_shape_depends_on_which_patients_a_site_has(seed, method):
    study, frame = study_with(method, **({"rounds": 1} if method == "fedavg" else {})), patients(400, seed)
    shapes = []
    for dealing in (frame, frame.sort_values("days").iloc[np.arange(400).reshape(2, -1).T.ravel()]):
        seen = {}

        def note(kinds, fields, seen=seen):
            # The last two steps' shapes follow from totals that depend on who shares a site.
            if not {"query.groups", "query.validation"}.intersection(kinds):
                seen[tuple(kinds)] = len(fields["body"])

        run_watching(study, note, dealing, sites=2)
        shapes.append(seen)
    assert shapes[0] == shapes[1]
