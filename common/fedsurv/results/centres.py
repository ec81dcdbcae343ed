"""How the sites differ: in a treatment's effect, and in how the model does where it was not fitted."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fedsurv.analyses.assessment.by_site import BySite
from fedsurv.stats.life_table import Z_95
from fedsurv.stats.meta_analysis import Pooled

RANDOM_EFFECTS = "Random effects"
# The scale on which each measure is pooled (Snell et al. 2018), its inverse, and its derivative.
LOGIT = logit, expit, lambda value: 1 / (value * (1 - value))
LOG = np.log, np.exp, np.reciprocal
PLAIN = np.positive, np.positive, np.ones_like
SCALES = {"c_index": LOGIT, "harrell_c": LOGIT, "auc": LOGIT, "observed_over_expected": LOG}


def effects_by_site(by_site: BySite) -> pd.DataFrame:
    rows = [{"site": site, "coef": coef, "se": se} for site, (coef, se) in by_site.effects.items()]
    if not rows:
        return pd.DataFrame()
    if len(rows) > 1:
        pooled = Pooled.of(*np.transpose(list(by_site.effects.values())))
        spread = {
            "tau_squared": pooled.tau_squared,
            "i_squared": pooled.i_squared,
            "heterogeneity_p": pooled.heterogeneity.p,
        }
        rows.append({"site": RANDOM_EFFECTS, "coef": pooled.estimate, "se": pooled.se, **spread})
    table = pd.DataFrame(rows)
    table.insert(3, "lower", table.coef - Z_95 * table.se)
    table.insert(4, "upper", table.coef + Z_95 * table.se)
    for place, (name, column) in enumerate(
        {"": "coef", "_lower": "lower", "_upper": "upper"}.items(), start=5
    ):
        table.insert(place, f"hazard_ratio{name}", np.exp(table[column]))
    return table


def internal_external(by_site: BySite) -> pd.DataFrame:
    table = pd.DataFrame(
        {"site": site, "measure": name, **asdict(each)}
        for site, measures in by_site.left_out.items()
        for name, each in measures.items()
    )
    if len(by_site.left_out) < 2:
        return table
    rows = []
    for measure, own in table.groupby("measure", sort=False):
        forward, back, slope = SCALES.get(str(measure), PLAIN)
        with np.errstate(divide="ignore", invalid="ignore"):
            values, errors = forward(own.value.to_numpy()), own.se.to_numpy() * slope(own.value.to_numpy())
        usable = np.isfinite(values) & (errors > 0)
        rows.append({"site": RANDOM_EFFECTS, "measure": measure})
        if usable.sum() > 1:
            pooled = Pooled.of(values[usable], errors[usable])
            margins = np.array(
                [
                    0,
                    -Z_95 * pooled.se,
                    Z_95 * pooled.se,
                    -pooled.margin_at_new_site,
                    pooled.margin_at_new_site,
                ]
            )
            bounds = back(pooled.estimate + margins)
            rows[-1] |= dict(
                zip(("value", "lower", "upper", "new_site_lower", "new_site_upper"), bounds, strict=True)
            )
            rows[-1] |= {"se": pooled.se / slope(bounds[0]), "i_squared": pooled.i_squared}
    return pd.concat([table, pd.DataFrame(rows)], ignore_index=True)
