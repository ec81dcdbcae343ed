"""Filling a page's template. Users' text is escaped."""

import functools
import operator

import jinja2
import numpy as np


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    """It keeps the compiled templates, which each analysis of a plan uses again."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count="{:,}".format, number=_number, p=p_value, g="{:g}".format)
    environment.tests["contains"] = operator.contains
    return environment


def _number(value: float, pattern: str = ".3f") -> str:
    return "n/a" if np.isnan(value) else format(value, pattern)


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else _number(p)
