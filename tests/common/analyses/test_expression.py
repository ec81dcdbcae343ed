"""Expression studies and AdFed's estimates, in process."""

import json

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.util import Surv

from fedsurv import load_model
from fedsurv.errors import InputError
from fedsurv.models.central import fit_central
from fedsurv.stats.gene_sets import modules, topological_overlap
from fedsurv.study import load_study
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.expression import Source
from fedsurv.tables.intake import read_cohort
from fedsurv_server.simulation.simulate import federate
from genes import GENES, PLANTED, expression_study, samples
from processes import cli
from support import cohort_of, design_matrix, patients, study_with


@pytest.fixture
def files(tmp_path):
    def write(frame, *method, **settings):
        (tmp_path / "study.toml").write_text(expression_study(tmp_path, *method, **settings))
        frame.to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "study.toml", tmp_path / "table.csv"

    return write


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three sites on different scales, one of which lacks a gene."""
    folder, frame = tmp_path_factory.mktemp("adfed"), samples(1200).assign(site=[0, 1, 2] * 400)
    frame[GENES] = (frame[GENES] + 1).pow(1 + frame.site / 2, axis=0).mul(1 + 9 * frame.site, axis=0) - 1
    frame.loc[frame.site == 1, "G40"] = np.nan
    frame.loc[::50, "G0"] = np.nan
    frame.to_csv(folder / "table.csv", index=False)
    (folder / "study.toml").write_text(expression_study(folder))
    cli(
        "fedsurv",
        "simulate",
        folder / "study.toml",
        folder / "table.csv",
        "--site-column",
        "site",
        "--out",
        folder / "out",
    )
    return folder / "out"


def censoring_weights(time, event):
    followed = KaplanMeierFitter().fit(time, ~event).predict
    return (event | (time >= 1000)) / followed(np.minimum(time, 1000) - 1e-9).to_numpy()


def untied(cohort):
    return Cohort.of(cohort.values, cohort.time + np.linspace(0.1, 0.9, len(cohort)), cohort.event)


def test_logistic_regression_matches_scikit_learn_with_censoring_weights():
    study, frame = study_with(model="logistic", ridge=0.0), patients(800)
    cohort = untied(cohort_of(study, frame))
    failed, weight = cohort.event & (cohort.time <= 1000), censoring_weights(cohort.time, cohort.event)
    expected = LogisticRegression(C=np.inf, tol=1e-12, max_iter=9999).fit(
        design_matrix(frame), failed, weight
    )
    for model in (
        fit_central(study, cohort, 0).model,
        federate(study, {"one": cohort}, 0).findings.fit.model,
    ):
        np.testing.assert_allclose(model.coefficients().coef, expected.coef_[0], atol=1e-4)
        np.testing.assert_allclose(
            model.predict_survival(frame, [1000])[:, 0],
            expected.predict_proba(design_matrix(frame))[:, 0],
            atol=1e-4,
        )
    with pytest.raises(InputError, match="only at its horizon"):
        model.predict_survival(frame, [500])


@pytest.mark.parametrize("model", ["logistic", "cox"])
def test_adfed_reaches_the_elastic_nets_optimum(files, model):
    study_file, table = files(samples(500), model=model, rounds=400)
    study = load_study(study_file)
    cohort = untied(read_cohort(study, Source(table)).cohort)
    fitted = federate(study, {"one": cohort}, 0).findings.fit
    lasso, penalty = fitted.tuned["lasso"], fitted.tuned["lasso"] + fitted.tuned["ridge"]
    if model == "cox":
        oracle = CoxnetSurvivalAnalysis(alphas=[penalty], l1_ratio=lasso / penalty, tol=1e-12)
        expected = oracle.fit(cohort.values, Surv.from_arrays(cohort.event, cohort.time)).coef_[:, 0]
    else:
        oracle = LogisticRegression(
            C=1 / (500 * penalty), l1_ratio=lasso / penalty, solver="saga", tol=1e-9, max_iter=9999
        )
        expected = oracle.fit(
            cohort.values, cohort.event & (cohort.time <= 1000), censoring_weights(cohort.time, cohort.event)
        ).coef_[0]
    np.testing.assert_allclose(fitted.model.weights["coef"], expected, atol=2e-3)
    assert 0 < np.count_nonzero(fitted.model.weights["coef"]) < 45


@pytest.mark.parametrize("model", ["logistic", "cox"])
def test_adfed_settles_on_genes_that_are_all_expressed_together(files, model):
    """The steepest direction is then too steep for every starting rate."""
    frame = samples(300)
    shared = np.log2(frame[GENES[:6]] + 1).mean(axis=1).to_numpy()[:, None]
    frame[GENES] = 2 ** (shared + np.log2(frame[GENES] + 1) / 4)
    study_file, table = files(frame, model=model)
    study = load_study(study_file)
    findings = federate(study, {"one": read_cohort(study, Source(table)).cohort}, 0).findings
    assert (np.diff(findings.fit.losses[-10:]) > -1e-3).all()
    assert (np.diff(findings.fit.losses[-10:]) < 1e-3).all()
    assert findings.scored.performance.measures["c_index"].value > 0.68


def test_adfed_finds_the_planted_genes_and_their_module_despite_batch_effects(run):
    genes, results = pd.read_csv(run / "genes.csv"), json.loads((run / "results.json").read_text())
    assert genes.coef.abs().is_monotonic_decreasing
    assert set(genes.gene[genes.coef != 0]) >= set(PLANTED) >= set(genes.gene[:6])
    assert (genes.coef == 0).sum() > 20
    assert set(genes.gene[genes.module == 1]) == set(GENES[:6])
    assert pd.read_csv(run / "dropped-genes.csv").gene.tolist() == ["G40"]
    assert results["metrics"]["federated"]["auc"]["mean"] > 0.8
    assert results["privacy"]["masked"]
    assert any("censored before the horizon" in notice for notice in results["notices"])


@pytest.mark.parametrize(("method", "model"), [("fedavg", "logistic"), ("fedprox", "cox")])
def test_expression_studies_run_in_rounds_too(files, tmp_path, method, model):
    cli(
        "fedsurv",
        "simulate",
        *files(samples(600), method, model=model, rounds=15),
        "--sites",
        3,
        "--out",
        tmp_path / "out",
    )
    assert (
        json.loads((tmp_path / "out/results.json").read_text())["metrics"]["federated"]["c_index"]["mean"]
        > 0.72
    )
    assert set(pd.read_csv(tmp_path / "out/genes.csv").gene[:2]) == {"G10", "G11"}


def test_predict_removes_a_new_cohorts_batch_effect_and_says_what_it_needs(run, tmp_path):
    model, new = load_model(run / "model"), samples(100, seed=1)
    shifted = ((new[GENES] + 1) ** 1.3 * 50 - 1).drop(columns="G40")
    np.testing.assert_allclose(model.predict(shifted), model.predict(new), atol=1e-9)
    shifted.to_csv(tmp_path / "new.csv", index=False)
    assert (
        "batch effect"
        in cli("fedsurv", "predict", run / "model", tmp_path / "new.csv", "--out", tmp_path / "p.csv").err
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").risk, model.predict(new), atol=1e-9)
    for frame, message in ((new[:5], "at least 20"), (new.drop(columns="G10"), "'G10'")):
        with pytest.raises(InputError, match=message):
            model.predict(frame)


def test_a_matrix_beside_a_clinical_table_gives_the_same_cohort(files, tmp_path):
    frame = samples(40)
    study_file, table = files(frame)
    study = load_study(study_file)
    expected = read_cohort(study, Source(table)).cohort.matrix
    frame.set_index("id")[GENES].T.iloc[::-1, ::-1].to_csv(tmp_path / "matrix.csv", index_label="gene")
    frame.drop(columns=GENES).to_csv(table, index=False)
    np.testing.assert_allclose(
        read_cohort(study, Source(table, tmp_path / "matrix.csv")).cohort.matrix, expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda matrix: matrix.rename(index={"G7": "G3"}), "more than once: 'G3'"),
        (lambda matrix: matrix.rename(index=str.lower), "none of the study's genes, such as 'G0'"),
        (lambda matrix: matrix.drop(columns=["s0002", "s0005"]), "'s0002', 's0005'"),
        (lambda matrix: matrix.rename(columns={"s0001": "s0000"}), "more than once: 's0000'"),
        (
            lambda matrix: matrix.astype(object).assign(s0004="<0.5"),
            "row 2, column 's0004': '<0.5' is not a number",
        ),
        (lambda matrix: -matrix, "log2"),
    ],
)
def test_a_faulty_matrix_gets_a_message_with_the_names(files, tmp_path, change, message):
    frame = samples(30)
    change(frame.set_index("id")[GENES].T).to_csv(tmp_path / "matrix.csv")
    assert (
        message
        in cli("fedsurv-site", "check", *files(frame), "--matrix", tmp_path / "matrix.csv", status=2).err
    )


def test_repeated_and_unshared_genes_are_named(files, tmp_path):
    frame = samples(90).assign(site=[0, 1, 2] * 30)
    assert "'G3'" in cli("fedsurv-site", "check", *files(frame.rename(columns={"G7": "G3"})), status=2).err
    frame.loc[frame.site == 0, GENES[:30]] = frame.loc[frame.site == 1, GENES[30:]] = np.nan
    error = cli(
        "fedsurv", "simulate", *files(frame), "--site-column", "site", "--out", tmp_path / "out", status=2
    ).err
    assert "no gene is shared by all sites: some site lacks each of 'G0'" in error


def test_the_hash_covers_the_list_of_genes(files, tmp_path):
    study_file, _ = files(samples(30))
    before = load_study(study_file).hash
    (tmp_path / "genes.txt").write_text("G1\nG2\n")
    assert load_study(study_file).hash != before
    (tmp_path / "genes.txt").write_text("G1\nG2\nG1\n")
    with pytest.raises(InputError, match="more than once: 'G1'"):
        load_study(study_file)


def test_enrichment_matches_fishers_test(run, tmp_path):
    sets = {"planted": [*PLANTED, "UNKNOWN"], "others": GENES[41:]}
    (tmp_path / "sets.gmt").write_text(
        "".join("\t".join([name, "", *genes]) + "\n" for name, genes in sets.items())
    )
    cli("fedsurv", "enrich", run / "model", tmp_path / "sets.gmt", "--out", tmp_path / "enriched.csv")
    genes = pd.read_csv(run / "genes.csv")
    tested = pd.read_csv(tmp_path / "enriched.csv").set_index("gene_set")
    for name, members in sets.items():
        expected = stats.fisher_exact(
            pd.crosstab(genes.gene.isin(members), genes.coef != 0), alternative="greater"
        )
        assert tested.p[name] == pytest.approx(expected.pvalue)
    assert tested.adjusted_p["planted"] < 0.05


def test_topological_overlap_matches_its_definition_and_separates_modules():
    random = np.random.default_rng(0)
    shared = np.repeat(random.normal(size=(500, 2)), [7, 5], axis=1) * random.choice([-2, 2], 12)
    genes = np.hstack([shared, np.zeros((500, 4))]) + random.normal(size=(500, 16))
    assert modules(genes.T @ genes).tolist() == [1] * 7 + [2] * 5 + [0] * 4
    a = abs(np.corrcoef(genes.T)) ** 6
    through = sum(a[0, other] * a[other, 1] for other in range(2, 16))
    expected = (through + a[0, 1]) / (min(a[0].sum(), a[1].sum()) - 1 + 1 - a[0, 1])
    assert topological_overlap(np.corrcoef(genes.T))[0, 1] == pytest.approx(expected)


def test_blank_samples_and_mostly_blank_genes_are_not_filled_in(tmp_path):
    (study := tmp_path / "study.toml").write_text(expression_study(tmp_path, "fedavg", rounds=2))
    frame, table = samples(200), tmp_path / "table.csv"
    frame.loc[:9, GENES[2:]] = frame.loc[30:, GENES[0]] = frame.loc[50, GENES[1]] = np.nan
    frame.to_csv(table, index=False)
    shown = " ".join(cli("fedsurv-site", "check", study, table).out.split())
    for part in ("10 Left out for a missing covariate", "1 Gene values filled", f"will lose {GENES[0]!r}."):
        assert part in shown
    cli("fedsurv", "simulate", study, table, "--sites", 1, "--test-fraction", 0, "--out", tmp_path / "out")
    model = load_model(tmp_path / "out/model")
    np.testing.assert_array_equal(model.predict(frame), [*[np.nan] * 10, *model.predict(frame[10:])])
