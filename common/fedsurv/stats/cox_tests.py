"""Standard errors and tests of a fitted Cox model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.cox import CoxDiagnostics
from fedsurv.stats.newton import Newton, eliminate
from fedsurv.stats.wald import ChiSquare, Coefficients

# At a true maximum the next step is rounding error. One that stays this large, also beside its
# coefficient, is heading for infinity.
RUNAWAY_STEP = 1e-4
# From its start, in the variance of a term that rests only on patients whose risk has run away to nothing.
VARIANCE_GROWTH = 1e4

Maximum = tuple[Newton, CoxDiagnostics]


@dataclass(frozen=True)
class Proportionality:
    overall: ChiSquare
    by_effect: dict[str, ChiSquare]
    # Of adding each term times g(t), as means over any imputations.
    score: Floats
    variance: Floats
    information: Floats
    time_information: Floats

    def trend(self, direction: Floats) -> tuple[float, float, float]:
        """At the time g, the coefficient of x direction is about its estimate plus slope (g - centre).

        Gives the slope, its variance and the centre, from one Newton step.
        """
        variance = 1 / (direction @ self.variance @ direction)
        centre = direction @ self.time_information @ direction / (direction @ self.information @ direction)
        return float(direction @ self.score * variance), float(variance), float(centre)


@dataclass(frozen=True)
class CoxInference:
    """Arrays have shape (terms,), on the scale of the standardised features."""

    log_likelihood: float
    null_log_likelihood: float
    aliased: Bools
    separated: Bools
    # A penalised estimate is biased, so the usual errors and tests do not hold for it, and it has none.
    model_based: Coefficients | None = None
    robust: Coefficients | None = None
    is_robust: bool = False
    likelihood_ratio: ChiSquare | None = None
    proportionality: Proportionality | None = None

    @property
    def coefficients(self) -> Coefficients | None:
        return self.robust if self.is_robust else self.model_based

    @property
    def wald(self) -> ChiSquare | None:
        has_all = self.coefficients and (self.coefficients.valid | self.aliased).all()
        return self.coefficients.test() if self.coefficients and has_all else None

    def rescaled(self, factors: Floats) -> "CoxInference":
        """For coefficients that are multiplied by ``factors`` (terms,)."""
        if not (self.model_based and self.robust):
            return self
        return replace(self, model_based=self.model_based.scaled(factors), robust=self.robust.scaled(factors))

    def without_errors(self) -> "CoxInference":
        if not self.model_based:
            return self
        nothing = np.zeros(self.model_based.within.shape)
        blank = replace(self.model_based, within=nothing, between=nothing)
        return replace(self, model_based=blank, robust=blank, likelihood_ratio=None, proportionality=None)


def infer(
    maxima: Sequence[Maximum],
    effects: Sequence[str],
    events: float,
    *,
    robust: bool,
    independent: bool = True,
) -> CoxInference:
    """From one fit for each imputation. ``effects`` (terms,) says what each term is part of.

    The model's variance is A, the inverse of the information. The robust one is A B A, with B the products
    of the score residuals (Lin and Wei 1989). The likelihood ratio needs ``independent`` rows of weight one.
    """
    estimable = np.all([newton.estimable for newton, _ in maxima], axis=0)
    steps = [abs(newton.step_from(at.sums)) / np.maximum(abs(newton.coef), 1) for newton, at in maxima]
    separated = np.max(steps, axis=0) > RUNAWAY_STEP
    likelihoods = np.array([(at.sums.log_likelihood, newton.null_log_likelihood) for newton, at in maxima])
    fitted, null = likelihoods.mean(axis=0).tolist()
    if maxima[0][0].penalty:
        return CoxInference(fitted, null, ~estimable, separated)
    eliminations = [eliminate(at.sums.information, estimable) for _, at in maxima]
    for each in eliminations:  # a combination can have gone so far that no information on it is left
        separated |= each.collinear_with(estimable & ~each.kept)
    variance = np.array([each.inverse() for each in eliminations])
    if separated.any():
        for (newton, _), own in zip(maxima, variance, strict=True):
            at_start = eliminate(newton.null_information, estimable).inverse()
            separated |= np.diag(own) > VARIANCE_GROWTH * np.diag(at_start)
    finite = estimable & ~separated
    sandwich = variance @ np.array([at.residual_products for _, at in maxima]) @ variance
    coef = np.array([newton.coef for newton, _ in maxima])
    df = int(estimable.sum())
    gains = [ChiSquare.of(max(2 * (own - null), 0.0), df) for own, null in likelihoods.tolist()]
    return CoxInference(
        log_likelihood=fitted,
        null_log_likelihood=null,
        aliased=~estimable,
        separated=separated,
        model_based=Coefficients.pooled(coef, variance * np.outer(finite, finite), events - df),
        robust=Coefficients.pooled(coef, sandwich * np.outer(finite, finite), events - df),
        is_robust=robust,
        likelihood_ratio=ChiSquare.pooled(gains) if independent else None,
        proportionality=_proportionality([at for _, at in maxima], finite, effects)
        if finite.any() and effects
        else None,
    )


def _proportionality(at_maxima: list[CoxDiagnostics], used: Bools, effects: Sequence[str]) -> Proportionality:
    """The score test for adding x g(t) to the model, as in R's ``cox.zph`` (Grambsch and Therneau 1994).

    The score is ``time_gradient``. Its variance is I(g^2) - I(g) I(1)^-1 I(g), where I(f) is the
    information with each event's term multiplied by f.
    """
    scores = []
    for at in at_maxima:
        explained = at.time_information @ eliminate(at.sums.information, used).inverse() @ at.time_information
        scores.append((at.time_gradient, at.time_squared_information - explained))

    def test(terms: Bools) -> ChiSquare:
        block = np.ix_(terms, terms)
        return ChiSquare.pooled(
            [ChiSquare.quadratic(score[terms], variance[block]) for score, variance in scores]
        )

    effect = np.array(effects)
    by_effect = {name: test(used & (effect == name)) for name in dict.fromkeys(effect[used].tolist())}
    parts = (
        (score, variance, at.sums.information, at.time_information)
        for (score, variance), at in zip(scores, at_maxima, strict=True)
    )
    means = [np.mean(own, axis=0) for own in zip(*parts, strict=True)]
    return Proportionality(test(used), by_effect, *means)
