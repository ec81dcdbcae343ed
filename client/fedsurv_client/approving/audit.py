"""A membership test on a site's own noisy releases, which gives a lower confidence bound on epsilon.

Releases are made from two tables that differ by one planted patient, the canary, and an attack guesses
which table each came from (Jagielski, Ullman and Oprea 2020). The canary, the attack and its threshold
are chosen on one batch and scored on a fresh one, so the bound is not inflated by the choice.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

from fedsurv.arrays import Floats
from fedsurv.errors import InputError
from fedsurv.privacy.gaussian import colluders
from fedsurv.progress import Progress, silent
from fedsurv.study import Numeric, Study
from fedsurv.synthesis.release import release_statistics
from fedsurv.synthesis.statistics import Catalogue, Patients, Released
from fedsurv.synthesis.upload import Upload, make_upload
from fedsurv.tables.cohort import Cohort

CONFIDENCE = 0.95
MAX_PATIENTS = 5000
DEFAULT_TRIALS = (100, 2000)
ATTACKS = ("likelihood ratio of the statistics", "longest time", "rows at its time", "nearest covariates")


@dataclass(frozen=True)
class Finding:
    stated: float
    epsilon: float
    provable: float  # the bound that an attack without errors would reach in this many trials
    canary: str
    attack: str
    trials: int
    detected: int
    false_alarms: int
    setting: str

    def __str__(self) -> str:
        if self.epsilon > self.stated:
            verdict = "Failed: that is more than the study states."
        elif self.provable > self.stated:
            verdict = "Passed: this attack found no leak beyond the stated epsilon."
        else:
            verdict = (
                f"Inconclusive: {self.trials} trials can show at most {self.provable:.2f}. Raise --trials."
            )
        return (
            f"{self.setting}Strongest attack: {self.attack}, on a canary with {self.canary}.\n"
            f"It flagged {self.detected} of {self.trials} releases with the canary, "
            f"and {self.false_alarms} without.\n"
            f"Epsilon is at least {self.epsilon:.2f}, with {CONFIDENCE:.0%} confidence. "
            f"The study states {self.stated:g}.\n{verdict}"
        )


def audit_releases(
    study: Study, cohort: Cohort, trials: int | None = None, progress: Progress = silent, sites: int = 3
) -> Finding:
    """Choose the strongest attack, then score it on ``trials`` releases with the canary and without.

    Under the joint method the attacker takes out the colluding sites' noise, and the sums of all other sites.
    """
    method = study.method.synthesis
    if not method:
        raise InputError(
            f"the audit tests syndsurv and syndsurv-joint, and this study's method is {study.method.name}"
        )
    trials = trials or int(np.clip(10 * math.exp(method.epsilon), *DEFAULT_TRIALS))
    base = _without_the_longest_follow_up(study, cohort)
    canaries = _canaries(study, base)
    practice_trials = max(10, trials // 4)
    counter = itertools.count(1)
    total = practice_trials * (1 + len(canaries)) + 2 * trials

    honest = sites - colluders(sites)

    def attack_one(table: Cohort, suspects: list[Cohort]) -> list[list[float]]:
        if method.joint:
            totals = release_statistics(study, [table] + [table[np.arange(0)]] * (honest - 1), sites)
            return [[_log_likelihood_ratio(study, base, suspect, totals)] for suspect in suspects]
        upload = make_upload(study, table)
        return [_attack(study, base, suspect, upload) for suspect in suspects]

    def evidence(planted: Cohort | None, suspects: list[Cohort], count: int) -> Floats:
        """Make ``count`` releases, and return the scores with shape (releases, suspects, attacks)."""
        table = base if planted is None else Cohort.join([base, planted])
        scores = []
        for _ in range(count):
            scores.append(attack_one(table, suspects))
            progress("Releases", next(counter), total)
        return np.array(scores)

    absent = evidence(None, list(canaries.values()), practice_trials)
    candidates = []
    for position, (name, canary) in enumerate(canaries.items()):
        present = evidence(canary, [canary], practice_trials)[:, 0]
        for attack in range(present.shape[1]):
            advantage, threshold = _best_threshold(present[:, attack], absent[:, position, attack])
            candidates.append((advantage, threshold, name, attack))
    _, threshold, name, attack = max(candidates, key=lambda candidate: candidate[0])

    canary = canaries[name]
    detected, false_alarms = (
        int((evidence(planted, [canary], trials)[:, 0, attack] > threshold).sum())
        for planted in (canary, None)
    )
    epsilon = epsilon_bound(detected, false_alarms, trials, method.delta)
    provable = epsilon_bound(trials, 0, trials, method.delta)
    setting = f"Of {sites} sites, only the noise of {honest} was left in.\n" if method.joint else ""
    return Finding(
        method.epsilon, epsilon, provable, name, ATTACKS[attack], trials, detected, false_alarms, setting
    )


def epsilon_bound(detected: int, false_alarms: int, trials: int, delta: float) -> float:
    """Return a lower confidence bound on epsilon (Jagielski, Ullman and Oprea 2020).

    Differential privacy limits the true and false positive rates of any attack:

        TPR <= exp(epsilon) FPR + delta    and    1 - FPR <= exp(epsilon) (1 - TPR) + delta

    These are solved for epsilon, at the lower Clopper-Pearson bound of TPR and the upper one of FPR.
    """
    if not detected or false_alarms == trials:
        return 0.0
    tail = (1 - CONFIDENCE) / 2
    true_positive_rate = beta.ppf(tail, detected, trials - detected + 1)
    false_positive_rate = beta.ppf(1 - tail, false_alarms + 1, trials - false_alarms)
    by_positives = (true_positive_rate - delta) / false_positive_rate
    by_negatives = (1 - false_positive_rate - delta) / (1 - true_positive_rate)
    return math.log(max(1, by_positives, by_negatives))


def _without_the_longest_follow_up(study: Study, cohort: Cohort) -> Cohort:
    """Leave room for a canary who is followed for longer than anyone."""
    cohort = cohort[np.arange(0, len(cohort), -(-len(cohort) // MAX_PATIENTS))]
    end = 0.9 * study.outcome.max_time
    return Cohort.of(cohort.values, np.minimum(cohort.time, end), cohort.event & (cohort.time <= end))


def _canaries(study: Study, base: Cohort) -> dict[str, Cohort]:
    """Make patients as unusual as the study allows: the far end of each range, and the rarest levels."""
    values = []
    for cells, covariate in zip(base.values.T, study.covariates.values(), strict=True):
        known = cells[~np.isnan(cells)]
        if isinstance(covariate, Numeric):
            values.append(max(covariate.range, key=lambda bound: abs(known - bound).sum()))
        else:
            values.append(float(np.bincount(known.astype(int), minlength=len(covariate.levels)).argmin()))
    outcomes = {
        "the longest follow-up": (0.99 * study.outcome.max_time, False),
        "an event at time 0": (0.0, True),
    }
    return {
        f"extreme covariates and {name}": Cohort.of(np.array([values]), np.array([time]), np.array([event]))
        for name, (time, event) in outcomes.items()
    }


def _log_likelihood_ratio(study: Study, base: Cohort, canary: Cohort, released: Released) -> float:
    """The statistics are sums, and against their Gaussian noise no test is stronger than this one.

    The attacker knows all other patients. For a release y with noise of standard deviation s, to which they
    contribute m and the canary c, it is (y - m - c / 2)'c / s^2.
    """
    others = Patients.of(study, base)
    planted = Patients.of(study, canary)
    log_ratio = 0.0
    for statistic, noisy in Catalogue(study).behind(released):
        own = statistic.exact(planted)
        log_ratio += float((noisy.values - statistic.exact(others) - own / 2) @ own) / noisy.noise**2
    return log_ratio


def _attack(study: Study, base: Cohort, canary: Cohort, upload: Upload) -> list[float]:
    """Return a score for each of ``ATTACKS``, which is higher where the canary seems present."""
    log_ratio = _log_likelihood_ratio(study, base, canary, upload.statistics) if upload.statistics else 0.0
    rows = upload.cohort
    spans = [
        spec.range[1] - spec.range[0] if isinstance(spec, Numeric) else 1
        for spec in study.covariates.values()
    ]
    distance = np.minimum(abs(rows.values - canary.values) / spans, 1).min(axis=0).sum()
    return [log_ratio, rows.time.max(), float(np.sum(rows.time == canary.time)), -distance]


def _best_threshold(present: Floats, absent: Floats) -> tuple[float, float]:
    """Return the largest TPR - FPR of any threshold, and a threshold midway between scores that gives it."""
    values = np.unique(np.concatenate([present, absent]))
    thresholds = np.append((values[1:] + values[:-1]) / 2, values[-1])
    advantage = (present[:, None] > thresholds).mean(axis=0) - (absent[:, None] > thresholds).mean(axis=0)
    return float(advantage.max()), float(thresholds[advantage.argmax()])
