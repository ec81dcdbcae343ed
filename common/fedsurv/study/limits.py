"""The limits on a study that is to be run. One that is stored with a model is not held to them."""

from fedsurv.errors import InputError
from fedsurv.study.columns import Numeric
from fedsurv.study.study import Study

MAX_MESSAGE_BYTES = 256 * 2**20
NUMBER_BYTES = 16
# The rest of a message is for what grows more slowly: vectors beside a matrix, counts, and the header.
MAX_NUMBERS = int(0.95 * MAX_MESSAGE_BYTES) // NUMBER_BYTES
TIMES = (1e-6, 1e9)
LARGEST_BOUND = 1e100


def check_limits(study: Study, source: object) -> None:
    problems = []
    outcome = study.outcome
    if not TIMES[0] <= outcome.horizon <= outcome.max_time <= TIMES[1]:
        problems.append(
            f"outcome.max_time and outcome.horizon must lie between {TIMES[0]:g} and {TIMES[1]:g}. "
            "Give the longest follow-up that the study is to use"
        )
    problems += [
        f"covariates.{column}.range must lie within ±{LARGEST_BOUND:g}"
        for column, covariate in study.covariates.items()
        if isinstance(covariate, Numeric) and max(map(abs, covariate.range)) > LARGEST_BOUND
    ]
    terms = numbers = 0
    for each in study.each_analysis().values():
        own = len(study.genes) + (
            each.term_count if each.method.synthesis else each.formula.width * (1 + len(each.split_times))
        )
        fits = (1 + bool(outcome.competing_values)) * study.most_tables
        terms += own
        numbers += fits * each.method.largest_reply(len(study.columns), own)
    sizes = {
        f"its {terms:,} terms": numbers,
        "the levels in curves_by": sum(levels**2 for levels in study.groupings.values()),
    }
    problems += [
        f"{cause} would need a reply of {numbers * NUMBER_BYTES / 2**20:,.0f} MB, and at most "
        f"{MAX_NUMBERS * NUMBER_BYTES / 2**20:.0f} MB can be sent. Use fewer covariates or levels"
        for cause, numbers in sizes.items()
        if numbers > MAX_NUMBERS
    ]
    if problems:
        raise InputError("\n  ".join([f"{source} is past a limit:", *problems]))
