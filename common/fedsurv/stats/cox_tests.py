"""Standard errors and tests of a fitted Cox model."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.stats.cox import CoxDiagnostics
from fedsurv.stats.newton import Newton, eliminate

# At a true maximum the next step is rounding error. One that stays this large is heading for infinity.
RUNAWAY_STEP = 1e-4


@dataclass(frozen=True)
class ChiSquare:
    chi_square: float
    df: int
    p: float

    @staticmethod
    def of(chi_square: float, df: int) -> "ChiSquare":
        return ChiSquare(chi_square, df, float(chdtrc(df, chi_square)) if df else np.nan)

    @staticmethod
    def quadratic(estimate: Floats, variance: Floats) -> "ChiSquare":
        """estimate' variance^+ estimate, for (n,) and (n, n). The degrees of freedom are the rank."""
        values, vectors = np.linalg.eigh(variance)
        kept = values > max(1e-10 * values.max(initial=0), 1e-13)
        return ChiSquare.of(float(np.sum((estimate @ vectors[:, kept]) ** 2 / values[kept])), int(kept.sum()))


@dataclass(frozen=True)
class Proportionality:
    overall: ChiSquare
    by_covariate: dict[int, ChiSquare]


@dataclass(frozen=True)
class CoxInference:
    """Arrays have shape (terms,), on the scale of the standardised features. NaN is no valid error."""

    log_likelihood: float
    null_log_likelihood: float
    aliased: Bools
    separated: Bools
    # A penalised estimate is biased, so the usual errors and tests do not hold for it, and it has none.
    se: Floats | None = None  # one of the next two, as the study asks
    model_se: Floats | None = None
    robust_se: Floats | None = None
    likelihood_ratio: ChiSquare | None = None
    wald: ChiSquare | None = None
    proportionality: Proportionality | None = None

    def rescaled(self, factors: Floats) -> "CoxInference":
        """For coefficients that are multiplied by ``factors`` (terms,)."""
        errors = {name: getattr(self, name) for name in ("se", "model_se", "robust_se")}
        return (
            self if self.se is None else replace(self, **{name: se * factors for name, se in errors.items()})
        )


def infer(maximum: Newton, at_maximum: CoxDiagnostics, covariate: Ints, *, robust: bool) -> CoxInference:
    """``covariate`` (terms,) says which covariate each term belongs to.

    The model's variance is A, the inverse of the information. The robust one is A B A, with B the products
    of the score residuals (Lin and Wei 1989).
    """
    estimable = maximum.estimable
    sums = at_maximum.sums
    separated = abs(maximum.step_from(sums)) > RUNAWAY_STEP
    if maximum.penalty:
        return CoxInference(sums.log_likelihood, maximum.null_log_likelihood, ~estimable, separated)
    elimination = eliminate(sums.information, estimable)
    separated |= estimable & ~elimination.kept  # no information is left about it
    finite = estimable & ~separated
    variance = elimination.solve(np.eye(len(estimable)))
    sandwich = variance @ at_maximum.residual_products @ variance
    model_se = np.where(finite, np.sqrt(abs(np.diag(variance))), np.nan)
    robust_se = np.where(finite, np.sqrt(abs(np.diag(sandwich))), np.nan)
    chosen = (sandwich if robust else variance)[np.ix_(estimable, estimable)]
    gain = max(2 * (sums.log_likelihood - maximum.null_log_likelihood), 0.0)
    return CoxInference(
        log_likelihood=sums.log_likelihood,
        null_log_likelihood=maximum.null_log_likelihood,
        aliased=~estimable,
        separated=separated,
        se=robust_se if robust else model_se,
        model_se=model_se,
        robust_se=robust_se,
        likelihood_ratio=ChiSquare.of(gain, int(estimable.sum())),
        wald=None if separated.any() else ChiSquare.quadratic(maximum.coef[estimable], chosen),
        proportionality=_proportionality(at_maximum, finite, covariate) if finite.any() else None,
    )


def _proportionality(at_maximum: CoxDiagnostics, used: Bools, covariate: Ints) -> Proportionality:
    """The score test for adding x g(t) to the model, as in R's ``cox.zph`` (Grambsch and Therneau 1994).

    The score is ``time_gradient``. Its variance is I(g^2) - I(g) I(1)^-1 I(g), where I(f) is the
    information with each event's term multiplied by f.
    """
    cross = at_maximum.time_information
    explained = cross @ eliminate(at_maximum.sums.information, used).solve(cross)
    variance = at_maximum.time_squared_information - explained

    def test(terms: Bools) -> ChiSquare:
        return ChiSquare.quadratic(at_maximum.time_gradient[terms], variance[np.ix_(terms, terms)])

    by_covariate = {int(each): test(used & (covariate == each)) for each in np.unique(covariate[used])}
    return Proportionality(test(used), by_covariate)
