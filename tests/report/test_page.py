"""The report in a real browser, and what notebooks are shown."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.report.page import write_page
from anchor_lens.results.tables import noted
from tests.support.tiny import answered_rows

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
MARKUP = '</script><img src=x onerror="document.title=1"> {{ 7*7 }} $a$ 🌍'


@pytest.fixture(scope="module")
def marked_up(zoo):
    rows = answered_rows(40)
    rows[3] |= {"question": f"{MARKUP} Where is São Paulo?", "subject": "São Paulo", "answers": ["Brazil", MARKUP]}
    rows[3] |= {"prediction": "Brazil", "id": "<b>"}
    rows[4] |= {"prediction": "I don't know"}
    answers = zoo.lens("llama").answer(al.load_questions(rows, name=MARKUP))
    return answers, al.analyses.pathways(zoo.lens("llama"), answers, refusal_prompt=None, probe_c=1.0)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))

    def open_report(results):
        write_page(tmp_path, results, manifests={MARKUP: {"settings": {"prompt": MARKUP}}})
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def column(page, number):
    return page.locator(f".example td:nth-child({number})").all_inner_texts()


def test_text_stays_text_and_spans_are_marked(show, marked_up, tmp_path):
    result = marked_up[1]
    al.figures.save(result, tmp_path / "figures", only=["flip_rate"])
    page = show(replace(result, notes=noted([MARKUP], *result.overview.iloc[0][["model", "dataset"]]).notes))
    page.fill("#search", "sao paulo onerror")
    page.click(".example")
    assert page.title() == "anchor-lens report" and page.locator("img").count() == 1
    assert page.locator("img").evaluate("image => image.naturalWidth") > 500
    assert page.inner_text("#findings .note") == MARKUP
    assert column(page, 1) == [f"{MARKUP} Where is São Paulo?\nA: Brazil"]
    assert page.inner_text(".detail pre").startswith("Answer each question in a few words.")
    assert "São Paulo" in page.locator(".detail mark.exact_question").all_inner_texts()
    assert page.inner_text(".detail mark.exact_answer") == "Brazil"


def test_scores_are_the_runs_and_sort(show, marked_up):
    page, effects = show(marked_up[1]), marked_up[1].effects.query("condition == 'knockout' and layer == 1")
    page.select_option("#layer", "1")
    page.click("th[data-key=after]")
    page.click("th[data-key=after]")
    assert column(page, 5) == [f"{p:.2f}" for p in sorted(effects["p"], reverse=True)] + [""]
    assert column(page, 6).count("Q-Anchored") == (effects["pathway"] == "Q-Anchored").sum() > 0
    page.select_option("#grade", "abstained")
    assert column(page, 6) == ["Left out: graded abstained"]
    page.select_option("#grade", "any")
    page.fill("#search", "<b>")
    own = effects[effects["id"] == "<b>"].iloc[0]
    assert column(page, 4) + column(page, 5) == [f"{own['p_clean']:.2f}", f"{own['p']:.2f}"]


def test_ten_thousand_examples_stay_a_page_at_a_time(show, marked_up):
    result = marked_up[1]
    tables = {
        name: pd.concat([table.assign(id=table["id"] + f"/{copy}/") for copy in range(250)])
        for name, table in (("answers", result.answers), ("effects", result.effects))
    }
    page = show(replace(result, **tables))
    page.click("#next")
    assert page.inner_text("#count") == "51–100 of 10000" and page.locator(".example").count() == 50
    page.fill("#search", "/249/")
    assert page.inner_text("#count") == "1–40 of 40"


def test_notebooks_are_shown_text(marked_up):
    answers, result = marked_up
    questions = al.Questions(tuple(answer.question for answer in answers))
    for shown in (answers, answers[3], result, questions):
        html = shown._repr_html_()
        assert "&lt;img src=x" in html and "<img" not in html
    assert "> Brazil</span>" in answers._repr_html_()
