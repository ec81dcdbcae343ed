"""Whether the noise would drown a study's effects, said before any budget is spent."""

import math
from collections.abc import Sequence

from fedsurv.privacy.gaussian import Budget
from fedsurv.study import Study
from fedsurv.synthesis.shares import BASIC
from fedsurv.tables.cohort import Cohort

# A clinical model's log hazard varies between patients by 0.5 to 1, as a standard deviation.
LARGEST_USEFUL_NOISE = 0.4
# With more events than this share, a bounded score tells no more.
FULL_EVENT_SHARE = 0.45
FEWEST_TERMS = 10  # with fewer, it is the noise in the life table and the variances that counts
EPSILONS = (0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10)


def too_small(study: Study, sites: Sequence[Cohort]) -> list[str]:
    """Return a warning with what would help, or none. It reads real rows, so it must stay where they are.

    A score's noise and its slope in an effect both grow with the rows' radius. So each standardised effect
    has the error multiplier * sqrt(terms / share) / events, and the terms' errors add up in squares.
    """
    method = study.method.synthesis
    if not method or method.generator != "private":
        return []
    terms = study.term_count
    events = [max(min(float(site.event.sum()), FULL_EVENT_SHARE * len(site)), 1) for site in sites]

    def excess(epsilon: float, joint: bool) -> float:
        multiplier = Budget(epsilon, method.delta, len(sites) if joint else 1).multiplier
        # Each upload has noise of its own.
        pooled = sum(events) if joint else math.hypot(*events)
        noise = multiplier * max(terms, FEWEST_TERMS) / (math.sqrt(BASIC["linear"]) * pooled)
        return noise / LARGEST_USEFUL_NOISE

    joint = bool(method.joint)
    factor = excess(method.epsilon, joint)
    if factor <= 1:
        return []
    remedies = []
    if not joint and len(sites) >= 3 and excess(method.epsilon, joint=True) <= 1:
        remedies.append("the method syndsurv-joint")
    remedies += [
        f"epsilon = {epsilon:g}, if the sites' policies allow it"
        for epsilon in EPSILONS
        if excess(epsilon, joint) <= 1
    ][:1]
    if (fewer := int(terms / _roughly(factor))) >= FEWEST_TERMS:
        remedies.append(f"at most {fewer} terms")
    remedies.append(f"about {_roughly(factor):g} times as many patients at each site")
    return [
        f"The sites are too small for {terms} term{'s' * (terms > 1)} at epsilon = {method.epsilon:g}, so "
        f"the noise will hide much of what the covariates tell. It would take at least one of these: "
        f"{'; '.join(remedies)}."
    ]


def _roughly(factor: float) -> float:
    """Rounded up, and so coarsely that it gives away no count."""
    steps = (1.5, 2, 3, 5, 10)
    power = 10 ** math.floor(math.log10(factor))
    return float(power * next(step for step in steps if step * power >= factor))
