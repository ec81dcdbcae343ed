"""The tables across the analyses of a plan."""

from collections import Counter

import pandas as pd

from fedsurv.design.terms import Spline, parts_of
from fedsurv.privacy.small_numbers import Shown
from fedsurv.results.effects import coefficients
from fedsurv.results.forest import Ratio, Row, forest_rows, reading_of, term_label
from fedsurv.results.results import Results
from fedsurv.study.words import in_words


def events_of(results: Results, whole: Results) -> Shown:
    """Of one analysis of the plan ``whole``. It is a range wherever the exact count could be subtracted."""
    sample = results.sample
    assessment = whole.assessment
    assert sample
    assert assessment
    everyone = assessment.events
    if not (sample.subset.is_narrowed or sample.has_repeats):
        return everyone
    return Shown.of(
        sample.events(),
        sample.floor,
        exact=sample.exact_events and everyone.is_exact and not sample.has_repeats,
    )


def analyses_table(results: Results) -> pd.DataFrame:
    rows = []
    for name, study in results.study.each_analysis().items():
        own = results.analyses.get(name)
        rows.append(
            {
                "analysis": name,
                "label": study.method.label or name,
                "description": in_words(study),
                "patients": own.sample.patients if own and own.sample else None,
                "events": str(events_of(own, results)) if own else None,
                "skipped": results.finished.findings.skipped.get(name),
            }
        )
    return pd.DataFrame(rows).astype({"patients": "Int64"})


def subgroups_table(results: Results) -> pd.DataFrame:
    """The plan's main effect, in each analysis that has it: its treatment, or the first they share."""
    columns = list(results.study.covariates)
    effects = {
        name: [
            None if any(isinstance(part, Spline) for part in parts_of(term)) else term.effect(columns)
            for term in own.fit.model.design.terms
        ]
        for name, own in results.analyses.items()
        if "coef" in own.fit.model.weights
    }
    analyses_with = Counter(effect for own in effects.values() for effect in dict.fromkeys(own) if effect)
    treatments = (own.study.method.exposure[0] for own in results.analyses.values())
    shared = next(
        (effect for effect in (*treatments, *analyses_with) if effect and analyses_with[effect] > 1), None
    )
    if not shared:
        return pd.DataFrame()
    about = analyses_table(results).set_index("analysis")
    frames = []
    for name, own in effects.items():
        terms = results.analyses[name].fit.model.design.terms
        # Beside an interaction a main effect holds only at the other covariate's reference.
        inner = {part.effect(columns) for term in terms if len(parts_of(term)) > 1 for part in parts_of(term)}
        table = coefficients(results.analyses[name].fit).head(len(own))
        table = table[[effect == shared and shared not in inner for effect in own]]
        table = table.filter(regex="^(term|coef|se|lower|upper|p|per|.*_ratio.*)$")
        table["subdistribution"] = results.analyses[name].study.method.subdistribution
        frames.append(table.assign(analysis=name, patients=about.patients[name], events=about.events[name]))
    table = pd.concat(frames, ignore_index=True)
    first = ["analysis", "patients", "events"]
    return table[[*first, *table.columns.drop(first)]]


def subgroup_rows(results: Results, table: pd.DataFrame) -> list[Row]:
    """``table`` is ``subgroups_table``."""
    rows = []
    kinds = {each: "Fine-Gray" if each else "cause-specific" for each in table.subdistribution}
    for term, members in table.groupby("term", sort=False):
        first = results.analyses[members.analysis.iloc[0]].fit
        place = first.model.design.names(results.study.covariates).index(str(term))
        own = first.model.design.terms[place]
        per = reading_of(first, place)
        named = [row.whole for row in forest_rows(first, coefficients(first))]
        label = term_label(first.model.study, own, per)
        rows.append(Row(next((whole for whole in named if whole.startswith(label)), label)))
        for record in members.to_dict("records"):
            name = results.analyses[record["analysis"]].study.method.label or record["analysis"]
            ratio = Ratio.of(record, per / own.per(results.study.covariates))
            counts = f"{record['events']} / {record['patients']}"
            if len(kinds) > 1:
                name += f" ({kinds[bool(record['subdistribution'])]})"
            rows.append(Row(name, ratio, indented=True, counts=counts))
    return rows
