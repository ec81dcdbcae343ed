"""How the budget is divided. The less the noise matters, the more detail is asked for."""

import math

from fedsurv.synthesis.unit_scale import UnitScale

# Spent first, to learn how many patients there are. The rest is divided in these proportions.
FIRST_SHARES = {"life_table": 0.04, "means": 0.03}
BASIC = {
    "life_table": 0.11,
    "timing": 0.01,
    "means": 0.17,
    "lengths": 0.01,
    "second_moments": 0.09,
    "linear": 0.54,
}
REFINED = {
    "life_table": 0.04,
    "timing": 0.01,
    "means": 0.09,
    "lengths": 0.01,
    "second_moments": 0.13,
    "linear": 0.29,
    "final": 0.36,
}
DETAILED = {
    "life_table": 0.03,
    "timing": 0.01,
    "means": 0.03,
    "histograms": 0.04,
    "lengths": 0.005,
    "second_moments": 0.17,
    "linear": 0.1,
    "refined": 0.12,
    "final": 0.24,
    "curved": 0.1,
    "drifting": 0.07,
    "interacting": 0.03,
}
DETAIL_FROM_PATIENTS = 600
# These bound multiplier * sqrt(terms) / patients, which is about a third of the noise in an effect.
DETAIL_BELOW = 0.011
REFINE_BELOW = 0.04  # for joint totals; one site's own fit is too rough to ask at
# Second moments are not worth their share beyond this noise in a correlation. Uploads are pooled later.
JOINT_CORRELATION_NOISE = 0.4
UPLOAD_CORRELATION_NOISE = 2.5


def choose_shares(size: float, scale: UnitScale, multiplier: float, *, joint: bool) -> dict[str, float]:
    """Return the shares of all that follows the first pass, for about ``size`` patients."""
    noise = multiplier * math.sqrt(len(scale)) / size
    shares = REFINED if joint and noise < REFINE_BELOW else BASIC
    if size >= DETAIL_FROM_PATIENTS and noise < DETAIL_BELOW:
        shares = DETAILED
    unused = set()
    if not len(scale.numeric):
        unused |= {"histograms", "lengths", "curved"}
    # Sites on their own would choose different pairs.
    if not joint or len(scale.blocks) < 2:
        unused.add("interacting")
    correlation_noise = noise * math.sqrt(len(scale) / (2 * shares["second_moments"]))
    if correlation_noise > (JOINT_CORRELATION_NOISE if joint else UPLOAD_CORRELATION_NOISE):
        unused.add("second_moments")
    total = math.fsum(share for name, share in shares.items() if name not in unused)
    left = 1 - sum(FIRST_SHARES.values())
    return {name: share * left / total for name, share in shares.items() if name not in unused}
