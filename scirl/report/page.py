"""Puts the page together. It can load nothing, and run nothing but its own script."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from scirl import __version__
from scirl.report.overview import Overview
from scirl.report.transcripts import as_script_data, shown

_ASSETS = files("scirl.report") / "assets"
_SCRIPTS = ("dom.js", "charts.js", "plots.js", "transcript.js", "browser.js")
_POLICY = (
    "default-src 'none'; script-src {script}; style-src {style}; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_CELL_CHARACTERS = 2000


def render(name: str, overview: Overview, selection_note: str, data: Mapping[str, Any]) -> str:
    style = _asset("report.css")
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_as_text
    )
    return templates.from_string(_asset("report.html.jinja")).render(
        name=name,
        overview=overview,
        selection_note=selection_note,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=__version__,
        policy=Markup(_POLICY.format(script=_source(script), style=_source(style))),
        style=Markup(style),
        script=Markup(script),
        data=Markup(as_script_data({**data, "charts": list(overview.charts.items()), "stepName": overview.step_name})),
    )


def _as_text(value: Any) -> Any:
    return value if isinstance(value, Markup) else shown(str(value), _CELL_CHARACTERS)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
