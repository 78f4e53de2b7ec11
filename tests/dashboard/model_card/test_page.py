import pytest
from playwright.sync_api import expect

from testbed.federation import Turnstile
from testbed.toy import RECORD_DP, make_job
from tests.dashboard.browsing import MARKUP, sign_in

pytestmark = pytest.mark.slow


def test_a_viewer_reaches_the_card_once_the_job_ends_and_users_words_stay_text(federation, page):
    turnstile = Turnstile()
    federation.run_sites(4, turnstile)
    table = {"label": "y", "columns": [{"name": f"{MARKUP} {place}", "range": [0, 1]} for place in range(4)]}
    privacy = RECORD_DP | {"epsilon": 100}
    job = make_job(name=MARKUP, classes=[MARKUP, "b"], table=table, privacy=privacy, evaluation={"where": "clients"})
    job_id = federation.remote.submit(job).id
    sign_in(page, federation, federation.token("viewer")["secret"])
    expect(page.locator("#status")).to_be_visible()
    expect(page.get_by_role("link", name="Model card")).to_have_count(0)
    page.goto(f"{federation.url}/jobs/{job_id}/model-card")
    expect(page.locator("main")).to_contain_text("has not ended")

    page.goto(f"{federation.url}/jobs/{job_id}")
    turnstile.allowed = 1
    page.get_by_role("link", name="Model card").click()
    card = federation.remote.model_card(job_id)
    expect(page.locator("h1")).to_contain_text(f"Model card: {MARKUP}")
    for words in (card.task.takes, card.task.answers, card.model.sha256):
        expect(page.locator("#model")).to_contain_text(words)
    expect(page.locator("main img")).to_have_count(0)
    expect(page.locator("#metrics")).to_contain_text(card.evaluation.metrics["accuracy"].shown("accuracy"))
    expect(page.locator("#protections .pill")).to_have_text(["off", "off", "off", "on", "on"])
    expect(page.locator("#sites tbody tr")).to_have_count(4)
    expect(page.locator("#sites")).to_contain_text(f"{card.sites[0].epsilon.value:.2f} per record at δ = 1e-05")
    expect(page.locator("#job-file pre")).to_contain_text(MARKUP)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download Markdown").click()
    assert download.value.path().read_text("utf-8") == federation.remote.model_card_markdown(job_id)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
