import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture
def questions():
    """What the page has asked the person to confirm. Each is answered with yes."""
    return []


@pytest.fixture(scope="module")
def browser():
    """Not for longer, since Playwright's event loop gets in the way of tests that run their own."""
    chromium = shutil.which("chromium")
    assert chromium, "These tests need Debian's chromium package."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def page(browser, questions):
    # A test's coordinator has an authority of its own, which the browser has not been given.
    with browser.new_context(ignore_https_errors=True) as context:
        page, complaints = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.accept())
        page.on("pageerror", complaints.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        page.on("request", lambda request: _is_local(request.url) or complaints.append(request.url))
        yield page
        assert complaints == []


def _is_local(url):
    return "://127.0.0.1:" in url or url.startswith(("file:", "data:"))
