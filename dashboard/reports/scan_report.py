"""The report of `scan`, in one file that needs no network."""

from dashboard.templating import templates
from fl_core.learning.backdoors.findings import Scan


def render_scan_report(scan: Scan, model_name: str) -> str:
    return templates.get_template("scan_report.html").render(scan=scan, name=model_name)
