"""A plan between real site processes, and later runs beside it."""

import json

import pandas as pd
import tomlkit

from consortium import Consortium
from frozen_r import R, agree
from plans import INTERVALS, PATIENTS, RECURRENT, rehearse, study_of
from processes import Forked

ANALYSES = {
    "main": {"formula": "arm * ns(age, 40, 55, 70, 85) + log(crp) + stage + arm:sex"},
    "women": {"formula": "arm + stage", "where": "age >= 60 and sex == 'F'", "censor_at": 24},
    "men": {"where": "sex == 'M'"},
    "young": {"where": "age < 50"},
    "early": {"censor_at": 12},
    "knots": {"formula": "arm + ns(age, df = 3)"},
    "periods": {"formula": "arm + age", "split_times": {"arm": [6, 24]}},
    "pooled": {"stratify_by_site": False},
    "weighted": {
        "formula": "arm",
        "treatment": "arm",
        "propensity": "ns(age, 40, 55, 70, 85) + stage + log(crp)",
    },
    "few": {"where": "age > 97"},
}


def consortium_of(folder, frame):
    consortium = Consortium(folder, frame=frame[:0], process=Forked)
    for name, (_, own) in zip(consortium.homes, frame.groupby("site"), strict=True):
        own.to_csv(consortium.tables[name], index=False)
    return consortium


def run(consortium, out, *options, status=0, **keys):
    study = consortium.approve(tomlkit.dumps(study_of(**keys).model_dump(exclude_defaults=True)), *options)
    coordinator = consortium.coordinator(study, out)
    coordinator.ends(status)
    return json.loads((out / "results.json").read_text()) if not status else coordinator.output


def test_ten_analyses_take_one_approval_and_few_more_round_trips_and_bind_later_runs(tmp_path):
    with consortium_of(tmp_path / "consortium", PATIENTS) as consortium:
        consortium.sites()
        plan = run(consortium, tmp_path / "plan", formula="arm + age", analyses=ANALYSES)
        assert (plan["analyses"], list(plan["skipped"])) == (list(ANALYSES)[:-1], ["few"])
        for site in consortium.homes:
            assert [entry["event"] for entry in consortium.log(site)].count("approved") == 1
        for name, case in (
            ("main", "splines"),
            ("women", "subset"),
            ("periods", "split"),
            ("weighted", "ate"),
        ):
            agree(pd.read_csv(tmp_path / f"plan/analyses/{name}/coefficients.csv").coef, R[case, "coef"])
        assert (tmp_path / "plan/report.html").read_text().count("<h2>Analysis: ") == 9
        longest = rehearse(**ANALYSES["weighted"]).cost.round_trips
        assert plan["traffic"]["round_trips"] <= 1.5 * longest

        eldest = PATIENTS.query("age < 50").crp.max()
        near = f"age < 50 and crp < {eldest}"
        later = {"same": ANALYSES["men"], "near": {"where": near}, "rest": {"where": f"not ({near})"}}
        second = run(consortium, tmp_path / "second", formula="arm", analyses=later)
        assert list(second["skipped"]) == ["near", "rest"]
        assert all("earlier run" in reason for reason in second["skipped"].values())
        assert "earlier run" in run(consortium, tmp_path / "alone", status=2, formula="arm", where=near)
        assert run(consortium, tmp_path / "allowed", "--allow-small-change", formula="arm", where=near)["cox"]


def test_intervals_are_compared_with_earlier_runs_by_patient(tmp_path):
    with consortium_of(tmp_path / "consortium", INTERVALS) as consortium:
        consortium.sites()
        run(consortium, tmp_path / "first", **RECURRENT)
        agree(pd.read_csv(tmp_path / "first/coefficients.csv").se ** 2, R["cluster", "covariance"][::3])
        own = INTERVALS.query("site == 'a'")
        assert own.id.value_counts().iloc[0] >= 5
        own[own.id != own.id.value_counts().index[0]].to_csv(consortium.tables["site0"], index=False)
        assert "by fewer than 5" in run(consortium, tmp_path / "second", status=2, **RECURRENT)
