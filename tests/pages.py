"""The pages of the manual, and what a reader would type from them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("dashboard", "fl_client", "fl_core", "fl_server", "shieldwall")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
