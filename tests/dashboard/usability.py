"""Whether a page can be used on a phone, on a desktop, by keyboard and with a screen reader."""

import os
import re
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe

_CONTROLS = "a[href], button, input, textarea, [tabindex='0']"
_MARK_CONTROLS = f"""() => {{
  const shown = [...document.querySelectorAll("{_CONTROLS}")].filter((one) => one.checkVisibility());
  window.unreached = new Set(shown);
  document.addEventListener("focusin", ({{ target }}) => {{
    if (getComputedStyle(target).outlineStyle !== "none") window.unreached.delete(target);
  }});
  return shown.length;
}}"""


def faults_of(page, name):
    """Set SCREENSHOTS to a folder to look at the pages too."""
    faults = []
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            """() => [...document.querySelectorAll("[data-figure]")].every(
              (chart) => Math.abs(chart.querySelector("svg")?.clientWidth - chart.clientWidth) < 2)"""
        )
        if (needed := page.evaluate("document.documentElement.scrollWidth")) > width:
            faults.append(f"{name} is {needed} pixels wide at {width}")
        for found in Axe().run(page).response["violations"]:
            if found["impact"] in ("serious", "critical"):
                faults.append(f"{name} at {width}: {found['id']} in {found['nodes'][0]['html'][:200]}")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(
                path=Path(folder) / f"{re.sub(r'[^a-z0-9]+', '-', name).strip('-')}-{width}.png", full_page=True
            )
    page.evaluate("document.activeElement.blur()")
    # The focus goes once round the page, and passes through the browser's own controls on the way.
    for _ in range(page.evaluate(_MARK_CONTROLS) + 2):
        page.keyboard.press("Tab")
    unreached = page.evaluate("[...window.unreached].filter((one) => one.isConnected).map((one) => one.outerHTML)")
    return faults + [f"{name}: the keyboard does not reach, or does not show, {one[:200]}" for one in unreached]
