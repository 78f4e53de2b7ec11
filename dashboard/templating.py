"""The templates and static files. HTML templates escape everything, since users and clients choose the words."""

import functools
from importlib.resources import files

import jinja2

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dashboard"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@functools.cache
def asset_text(name: str) -> str:
    """Plotly's script comes from its package, so that no page needs the network."""
    from plotly.offline import get_plotlyjs

    return get_plotlyjs() if name == "plotly.js" else (files("dashboard") / "static" / name).read_text("utf-8")
