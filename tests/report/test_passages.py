"""Each row's sources, and whom it followed, in a real browser."""

import json
import warnings

import pytest

import anchor_lens as al
from anchor_lens.report.page import write_page
from anchor_lens.results.tables import combine
from tests.support import copying

pytestmark = pytest.mark.wide


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passages")
    lens = al.Lens.load(copying.save_model(folder / "model"))
    with warnings.catch_warnings(action="ignore", category=al.AnchorLensWarning):
        answers = lens.answer(copying.questions(), prompt=copying.PROMPT)
        result = al.analyses.pathways(lens, answers, site="resid_post", probe_c=1.0, refusal_prompt=None)
        further = [al.analyses.conflict(lens, result, limit=0), al.analyses.sources(lens, result)]
    result.save(folder / "run", also=further, activations=False)
    write_page(folder, {}, combine([al.load_run(folder / "run")]))
    return folder


def test_a_row_shows_its_sources_at_the_chosen_layer_and_whom_it_followed(show, report):
    page = show(report, "#examples")
    sources = page.locator(".of-pathway .aside", has_text="sources")
    assert sources.all_text_contents()[:4] == [
        f"sources: {name}" for name in ("passage", "question", "passage", "none")
    ]
    assert page.locator(".of-grade .aside").all_text_contents()[:2] == ["follows passage", "follows memory"]
    page.click(".example >> nth=0")
    assert "the passage says: green\nasked without the passage: red" in page.inner_text(".detail")
    page.select_option("#layer", "0")
    assert not any("passage" in text for text in sources.all_text_contents())


def test_rows_are_filtered_and_exported_by_both(show, report, download):
    page = show(report, "#examples?source=passage")
    assert page.inner_text("#count") == "80 of 160 examples"
    rows = [json.loads(line) for line in download(page, "#export-jsonl").path().read_text().splitlines()]
    assert {(*row["sources"], row["follows"]) for row in rows} == {("passage", "passage")}
    assert show(report, "#examples?source=none&follows=memory").inner_text("#count") == "40 of 160 examples"


def test_a_report_without_passages_offers_neither_filter(show, study):
    page = show(study.folder, "#examples")
    assert not page.is_visible("#source") and not page.is_visible("#follows")
