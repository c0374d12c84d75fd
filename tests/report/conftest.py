import shutil
import warnings
from types import SimpleNamespace

import pytest

import anchor_lens as al
from anchor_lens.report.commands import Repetition
from anchor_lens.report.page import write_page
from tests.support.invented import MARKUP, STORED, invented


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """Two models on two datasets, one of which has markup for a name."""
    folder = tmp_path_factory.mktemp("study")
    results = invented(["org/small", "org/large"], ["geography", MARKUP], 160, range(12, 22))
    with warnings.catch_warnings(action="ignore", category=al.AnchorLensWarning):  # a font may lack the emoji
        al.figures.save(results, folder / "figures", only=["delta_p"])
    manifests = {MARKUP: al.load_run(STORED / "2/run").manifest}
    write_page(
        folder, results, (), manifests, {MARKUP: Repetition([{"prompt": f"{MARKUP}\r\n{{question}}"}], [MARKUP])}
    )
    return SimpleNamespace(folder=folder, results=results)


@pytest.fixture(scope="package")
def large(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("large"), invented(["org/small"], ["geography"], 10_000, range(17, 21))
    write_page(folder, results)
    return SimpleNamespace(folder=folder, results=results)


@pytest.fixture
def show(browser):
    """Opens a folder's report. An error, a breach of its policy or a request fails the test."""
    contexts, trouble = [], []

    def open_report(folder, address="", width=1400, **options):
        contexts.append(browser.new_context(offline=True, viewport={"width": width, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda own: own.url.startswith(("file:", "data:", "blob:")) or trouble.append(own.url))
        page.goto((folder / "report.html").as_uri() + address)
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def download():
    def save(page, selector):
        with page.expect_download() as started:
            page.click(selector)
        return started.value

    return save
