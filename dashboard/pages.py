"""The templates. HTML ones escape everything, since names and messages come from users and clients."""

import jinja2

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dashboard"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
