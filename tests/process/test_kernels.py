"""Parties whose processors round differently must still finish a run."""

import json
import platform
import subprocess
import sys

import numpy as np
import pytest

from consortium import Consortium, method
from fedsurv import load_model
from fedsurv.study import load_study
from fedsurv_server.simulation.simulate import federate
from genes import expression_study, samples
from processes import cli
from support import dealt, patients, user_environment

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels named are x86's")

WITHOUT_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR"
KERNELS = {
    "site0": {
        "OPENBLAS_CORETYPE": "Nehalem",
        "NPY_DISABLE_CPU_FEATURES": f"X86_V3 {WITHOUT_AVX512}",
        "ATEN_CPU_CAPABILITY": "default",
    },
    "site1": {"OPENBLAS_CORETYPE": "Sandybridge", "NPY_DISABLE_CPU_FEATURES": WITHOUT_AVX512},
    "site2": {},
}
PROBE = """
import hashlib, numpy as np
from fedsurv.stats.cox import CoxSums
from fedsurv.stats.newton import Newton
x = np.random.default_rng(0).integers(-999, 999, (300, 40))
information, gradient = (x.T @ x) / 7, x[0] / 3
newton = Newton(40, 300, 0.1)
newton.advance(CoxSums(-1.0, gradient, information))
for result in (np.linalg.solve(information, gradient), newton.coef):
    print(hashlib.sha256(result.tobytes()).hexdigest())
"""


def test_the_kernels_differ_but_a_newton_step_does_not():
    printed = [
        subprocess.check_output([sys.executable, "-c", PROBE], env=user_environment() | kernel).split()
        for kernel in KERNELS.values()
    ]
    by_blas, ours = map(set, zip(*printed, strict=True))
    assert len(by_blas) > 1
    assert len(ours) == 1


def test_a_coordinator_and_its_sites_finish(tmp_path):
    with Consortium(tmp_path / "consortium") as consortium:
        for name, kernel in KERNELS.items():
            consortium.start("fedsurv-site", "run", consortium.homes[name], environment=kernel)
        for number, (text, tolerance) in enumerate(
            [
                (method("cox"), 1e-12),
                (method("fedadam", rounds=20, holdout=0), 1e-9),
                (method("fedavg", model="deephit", rounds=4, holdout=0), None),
            ]
        ):
            study, out = consortium.approve(text), tmp_path / str(number)
            cli("fedsurv", "run", consortium.federation, study, "--out", out, "--deadline", 150)
            assert json.loads((out / "results.json").read_text())["validation"]["c_index"]["value"] > 0.6
            if tolerance:
                expected = federate(
                    load_study(study), dealt(load_study(study), patients(900)), 0
                ).findings.fit.model
                np.testing.assert_allclose(
                    load_model(out / "model").weights["coef"], expected.weights["coef"], atol=tolerance
                )
        study = consortium.approve(method("syndsurv-joint", epsilon=3.0))
        cli("fedsurv", "run", consortium.federation, study, "--out", tmp_path / "joint", "--deadline", 150)
        assert load_model(tmp_path / "joint/model").weights["coef"][0] > 0.2


def test_peers_finish_with_the_same_model(tmp_path):
    with Consortium(tmp_path, peers=True, frame=samples(600)) as peers:
        study = peers.approve(expression_study(tmp_path, model="cox", rounds=20))
        running = [
            peers.start(
                "fedsurv-site",
                "peer",
                peers.homes[name],
                study,
                "--out",
                tmp_path / f"{name}-out",
                environment=kernel,
            )
            for name, kernel in KERNELS.items()
        ]
        for process in running:
            process.ends()
    assert len({load_model(tmp_path / f"{name}-out/model").description.hash for name in KERNELS}) == 1
