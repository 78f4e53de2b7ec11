"""What a person does at the pages."""

import csv

import yaml

MARKUP = '=1+1"><img src=x>'


def sign_in(page, federation, secret, path=""):
    page.goto(federation.url + path)
    page.get_by_label("Token").fill(secret)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_load_state()


def open_as(page, federation, role, path=""):
    sign_in(page, federation, federation.token(role, f"the {role}")["secret"], path)
    page.wait_for_url(federation.url + (path or "/"))


def check(page, document):
    file = {"name": "job.yaml", "mimeType": "text/plain", "buffer": yaml.safe_dump(document).encode()}
    page.get_by_label("Job file").set_input_files(file)
    page.get_by_role("button", name="Check").click()


def download(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value.path().read_bytes()


def downloaded(page):
    content = download(page, page.get_by_role("link", name="Download CSV"))
    return list(csv.DictReader(content.decode("utf-8-sig").splitlines()))


def plotted(page, chart):
    """Each line that is drawn, as its points."""
    page.locator(f"{chart} .main-svg").first.wait_for()
    traces = page.locator(chart).evaluate("chart => chart.data")
    return [list(zip(trace["x"], trace["y"], strict=True)) for trace in traces]
