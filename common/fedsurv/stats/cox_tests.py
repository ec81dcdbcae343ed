"""Standard errors and tests of a fitted Cox model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fedsurv.arrays import Bools, Floats, Ints, Weights
from fedsurv.stats.newton import Maximum, newton_step

# At a true maximum the next step is rounding error. One that stays this large is heading for infinity.
RUNAWAY_STEP = 1e-4


@dataclass(frozen=True)
class ChiSquare:
    statistic: float
    df: int

    @staticmethod
    def of(estimate: Floats, variance: Floats) -> "ChiSquare":
        """``variance`` may be singular, which costs degrees of freedom."""
        values, vectors = np.linalg.eigh(variance)
        kept = values > max(1e-10 * values.max(initial=0), 1e-13)
        return ChiSquare(float(np.sum((estimate @ vectors[:, kept]) ** 2 / values[kept])), int(kept.sum()))

    @property
    def p(self) -> float:
        return float(chdtrc(self.df, self.statistic)) if self.df else np.nan

    @property
    def figures(self) -> dict[str, float]:
        return {"chi_square": self.statistic, "df": self.df, "p": self.p}


@dataclass(frozen=True)
class CoxInference:
    """On the scale of the standardised features. An error is NaN where there is no valid one."""

    log_likelihood: float
    null_log_likelihood: float
    aliased: Bools
    separated: Bools
    model_se: Floats
    robust_se: Floats
    tests: dict[str, ChiSquare]
    proportionality: dict[int | None, ChiSquare]  # by covariate, and None for all together


def infer(maximum: Maximum, sums: Weights, owner: Ints, *, penalty: float, robust: bool) -> CoxInference:
    """``sums`` are the final sums at the maximum, and ``owner`` is each term's covariate."""
    free, coef = maximum.estimable, maximum.coef
    separated = abs(newton_step(sums, coef, free, penalty)) > RUNAWAY_STEP
    log_likelihood = float(sums["log_likelihood"][0])
    model_se, robust_se = np.full((2, len(coef)), np.nan)
    tests: dict[str, ChiSquare] = {}
    proportionality: dict[int | None, ChiSquare] = {}
    # A penalised estimate is biased, so the usual errors and tests do not hold for it.
    if not penalty:
        among = np.ix_(free, free)
        variance = np.linalg.inv(sums["information"][among]).astype(np.float64)
        sandwich = variance @ sums["residual_squares"][among] @ variance
        for errors, matrix in ((model_se, variance), (robust_se, sandwich)):
            errors[free] = np.sqrt(abs(np.diag(matrix)))
            errors[separated] = np.nan
        gain = 2 * (log_likelihood - maximum.null_log_likelihood)
        tests["Likelihood ratio"] = ChiSquare(max(gain, 0.0), int(free.sum()))
        if not separated.any():
            tests["Wald"] = ChiSquare.of(coef[free], sandwich if robust else variance)
        proportionality = _proportionality(sums, free & ~separated, owner)
    return CoxInference(
        log_likelihood,
        maximum.null_log_likelihood,
        ~free,
        separated,
        model_se,
        robust_se,
        tests,
        proportionality,
    )


def _proportionality(sums: Weights, used: Bools, owner: Ints) -> dict[int | None, ChiSquare]:
    """The score test for effects that change linearly in time: R's ``cox.zph(transform = "identity")``."""
    if not used.any():
        return {}
    among = np.ix_(used, used)
    cross, score, owner = sums["time_information"][among], sums["time_score"][used], owner[used]
    variance = sums["time_squared_information"][among] - cross @ np.linalg.solve(
        sums["information"][among], cross
    )
    groups: dict[int | None, Bools] = {int(covariate): owner == covariate for covariate in np.unique(owner)}
    groups[None] = owner >= 0
    return {key: ChiSquare.of(score[terms], variance[np.ix_(terms, terms)]) for key, terms in groups.items()}
