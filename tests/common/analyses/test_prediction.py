"""What a prediction paper needs: validation at sites that were left out, its slope, and decision curves."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from fedsurv.results.rehearsal import SplitOptions
from fedsurv.results.tables import build_tables
from fedsurv.tables.table import Table
from fedsurv_server.simulation.simulate import simulate
from plans import COMPETING, PATIENTS, fitted, study_of


@pytest.mark.parametrize(
    "keys", [{}, {"outcome": COMPETING}, {"strata": ["sex"], "formula": "ns(age, 40, 60, 85) + arm"}]
)
def test_a_site_that_takes_its_share_out_scores_about_the_fit_without_it(keys):
    options = SplitOptions(site_column="site", leave_site_out=True)
    tables = build_tables(simulate(study_of(**keys), Table("test", PATIENTS), options))
    stepped, refitted = (
        tables[name].set_index(["site", "measure"]).loc[["a", "b", "c"]]
        for name in ("internal-external", "validation")
    )
    assert len(stepped) == 18
    assert abs((stepped.value - refitted.value) / refitted.se).max() < 0.25
    apparent = fitted(**keys)[1]["validation"].set_index(["site", "measure"]).value
    assert abs((apparent - refitted.value) / refitted.se).max() > 0.5


def test_the_calibration_slope_is_a_cox_models_coefficient():
    results, _ = fitted(test_fraction=0.5, formula="ns(age, df = 5) * arm")
    frames = [
        pd.DataFrame(
            {
                "site": site,
                "time": own.time,
                "event": own.event,
                "risk": results.fit.model.curves(own.values).risk,
            }
        )
        for site, own in results.rehearsal.split.held_out.items()
    ]
    expected = CoxPHFitter().fit(pd.concat(frames), "time", "event", strata="site")
    slope = results.performance.measures["calibration_slope"]
    assert slope.value == pytest.approx(expected.params_["risk"], abs=1e-3)
    assert slope.se == pytest.approx(expected.standard_errors_["risk"], rel=0.005)


def test_net_benefit_and_further_horizons_follow_their_definitions():
    frame = PATIENTS.query("cause > 0 or time > 36")
    results, tables = fitted(frame, outcome={"horizons": [12]})
    risk, failed = 1 - results.fit.model.predict_survival(frame, [36, 12]), frame.cause.to_numpy() > 0
    by_horizon = failed & (frame.time <= 36)
    assert len(tables["decision-curve"]) > 4
    for row in tables["decision-curve"].itertuples():
        acted = risk[:, 0] >= row.threshold
        assert row.model == pytest.approx(
            np.mean(acted * np.where(by_horizon, 1, -row.threshold / (1 - row.threshold)))
        )
    brier = tables["horizons"].set_index(["time", "measure"]).value[12, "brier"]
    assert brier == pytest.approx(np.mean((risk[:, 1] - (failed & (frame.time <= 12))) ** 2), abs=0.001)


def test_a_splines_curve_is_the_models_ratio_of_hazards():
    results, tables = fitted(formula="arm * ns(age, 40, 60, 85) + stage")
    for level, curve in tables["splines"].groupby("level"):
        rows = pd.DataFrame({"arm": level[-1], "age": [*curve.value, curve.reference.iloc[0]], "stage": "II"})
        risk = results.fit.model.predict(rows)
        assert curve.ratio.to_numpy() == pytest.approx(np.exp(risk[:-1] - risk[-1]))
        assert (curve.value.min(), curve.value.max()) == pytest.approx((40, 85), abs=0.01)


def test_an_effect_that_changes_with_time_is_drawn_near_its_periods():
    frame = PATIENTS.assign(
        time=np.where(PATIENTS.arm == "B", 60 * (PATIENTS.time / 60) ** 0.7, PATIENTS.time)
    )
    curve = fitted(frame, formula="arm + age")[1]["over-time"].query("term == 'arm=B'")
    periods = fitted(frame, formula="arm + age", split_times={"arm": [6, 24]})[1]["coefficients"][:3]
    # A period's effect is the mean over its events.
    times = frame.time[frame.cause == 1]
    at_events = pd.Series(np.log(np.interp(times, curve.time, curve.ratio)))
    drawn = at_events.groupby(np.searchsorted([6, 24], times)).mean().to_numpy()
    # The line cannot follow a bend, but it lies within every period's interval.
    assert ((periods.lower < drawn) & (drawn < periods.upper)).all()
    assert drawn[2] > drawn[0] + 0.3


def test_a_spline_that_is_a_line_changes_with_time_as_the_line_does():
    random = np.random.default_rng(0)
    early = random.exponential(40, 900) / np.exp(0.05 * (PATIENTS.age - 62))
    frame = PATIENTS.assign(time=np.where(early < 12, early, 12 + random.exponential(40, 900)), cause=1)
    line, spline = (
        fitted(frame, formula=formula)[1]["over-time"] for formula in ("age", "ns(age, 40, 60, 85)")
    )
    high, low = map(float, spline.label[0].removeprefix("age ").split(" against "))
    assert np.log(spline.ratio).to_numpy() == pytest.approx((high - low) * np.log(line.ratio), abs=0.12)
    assert spline.ratio.iloc[0] > 1.5 * spline.ratio.iloc[-1]
