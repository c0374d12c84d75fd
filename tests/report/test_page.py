"""The report as a whole in a real browser, and what notebooks are shown."""

from dataclasses import replace

import pytest

import anchor_lens as al
from anchor_lens.report.commands import Repetition
from anchor_lens.report.page import write_page
from anchor_lens.results.tables import noted
from anchor_lens.results.verdicts import CONTROL_SCOPE
from tests.support.invented import MARKUP, STORED
from tests.support.tiny import answered_rows

pytestmark = [pytest.mark.wide, pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")]


@pytest.fixture(scope="module")
def marked_up(zoo):
    rows = answered_rows(40)
    rows[3] |= {"question": f"{MARKUP} Where is São Paulo?", "subject": "São Paulo", "answers": ["Brazil", MARKUP]}
    rows[3] |= {"prediction": "Brazil", "id": "<b>"}
    rows[4] |= {"prediction": "I don't know"}
    answers = zoo.lens("llama").answer(al.load_questions(rows, name=MARKUP))
    return answers, al.analyses.pathways(zoo.lens("llama"), answers, refusal_prompt=None, probe_c=1.0)


def test_an_analysis_shows_its_own_spans_and_scores(show, marked_up, tmp_path):
    result = marked_up[1]
    write_page(
        tmp_path, {}, replace(result, notes=noted([MARKUP], *result.overview.iloc[0][["model", "dataset"]]).notes)
    )
    page, effects = show(tmp_path, "#examples?layer=1"), result.effects.query("condition == 'knockout' and layer == 1")
    assert page.inner_text("#findings .note") == MARKUP
    assert [text for text in page.locator(".of-after").all_inner_texts() if text] == [f"{p:.2f}" for p in effects["p"]]
    pathways = page.locator(".of-pathway").all_inner_texts()
    assert pathways.pop(4) == "Left out: graded abstained" and pathways == effects["pathway"].tolist()

    page.fill("#search", "sao paulo onerror")
    page.click(".example")
    assert page.inner_text(".of-question") == f"{MARKUP} Where is São Paulo?\nA: Brazil"
    assert page.inner_text(".detail pre").startswith("Answer each question in a few words.")
    assert "São Paulo" in page.locator(".detail mark.exact_question").all_inner_texts()
    assert page.inner_text(".detail mark.exact_answer") == "Brazil"
    assert page.title() == "anchor-lens report" and page.locator("img").count() == 0


@pytest.mark.parametrize("name", ["study", "large"])
def test_a_narrow_window_holds_everything(show, request, name):
    page = show(request.getfixturevalue(name).folder, "#examples?open=0:q0", width=400)
    page.evaluate("document.querySelectorAll('details').forEach(own => own.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    boxes = "all => all.map(own => own.getBoundingClientRect())"
    within = page.locator(".example td, .detail svg, #filters :is(input, select), .chart").evaluate_all(boxes)
    assert len(within) > 400 and max(box["right"] for box in within) <= 400
    settings = page.locator(".settings dd").evaluate_all(boxes)
    assert all(box["width"] > 350 for box in settings) and bool(settings) == (name == "study")


def test_terms_are_explained_once_and_on_demand(show, tmp_path):
    write_page(tmp_path, {}, al.load_run(STORED / "2/run"))
    page = show(tmp_path)
    terms = page.locator(".terms dt").all_text_contents()
    assert len(set(terms)) == len(terms) and {"AUC.", "Corrected p.", "Cohen's κ."} <= set(terms)
    assert page.locator(".terms :is(dt, dfn):visible").count() == 0
    page.click("text=Explain: ΔP")
    assert "from P(correct) 0.10 to 0.70, ΔP is −60" in page.inner_text("#figures figure .terms")


@pytest.mark.parametrize("width", [1280, 400])
def test_the_first_screen_has_every_run_and_verdict(show, study, width):
    page = show(study.folder, width=width)
    rows = page.locator("#verdicts tbody tr")
    assert rows.count() == 4 and "4 yes, 8 with too few examples" in page.inner_text("#overview p")
    first_row = ["small", "Yes", "Too few to tell", "Too few to tell"]
    assert rows.first.locator("a").all_inner_texts() == first_row and "19-20" in rows.first.inner_text()
    table, chart = (page.locator(selector).bounding_box() for selector in ("#verdicts", "#opening"))
    assert table["y"] < 250 and table["y"] + table["height"] < 800
    if width == 1280:
        assert chart["x"] > table["x"] + table["width"] and chart["y"] + chart["height"] < 800
        assert page.locator("#opening canvas").is_visible() and page.locator("#opening .legend button").count() == 4
    else:
        assert chart["y"] > table["y"] + table["height"]


def test_a_verdict_leads_to_its_evidence_and_that_to_its_layer_in_the_chart(show, study):
    page = show(study.folder)
    page.locator("#verdicts tbody tr").nth(2).get_by_text("Yes").click()
    claim = page.locator("#claim-3-tokens")
    assert 0 < claim.bounding_box()["y"] < 100 and "At layer 20, cutting" in claim.inner_text()
    claim.get_by_text("See layer 20").click()
    page.wait_for_selector("#readout th:text-is('Layer 20')")
    assert page.evaluate("document.activeElement.ariaLabel").startswith("Verdicts flipped (%), large on geography")


def test_settings_are_plain_text(show, tmp_path):
    run = al.load_run(STORED / "1/run")
    write_page(tmp_path, {}, run, manifests={"run": run.manifest})
    rows = (
        show(tmp_path)
        .locator(".settings > div")
        .evaluate_all("all => all.map(own => [...own.children].map(c => c.textContent))")
    )
    shown = dict(rows)
    assert [shown[f"settings › {name}"] for name in ("layers", "prompt › chat", "prompt › stop")] == [
        "19-20",
        "no",
        "“\\n”",
    ]
    assert not [text for _, text in rows if text.startswith(("{", "[")) or text in ("null", "true", "false")]


def test_a_claim_on_a_small_group_is_marked(show, large, tmp_path):
    write_page(tmp_path, {}, al.load_run(STORED / "2/run"))
    page = show(tmp_path)
    claims = page.locator(".claim")
    assert "Small group" in claims.first.inner_text()
    assert "only 10 flipped verdicts" in page.inner_text("#verdicts")
    assert "It rests on 60 answers and 10 flipped verdicts." in claims.first.inner_text()
    assert "It rests on 19 right answers and 41 wrong answers." in claims.last.inner_text()
    border = "own => getComputedStyle(own).borderLeftStyle"
    assert claims.first.evaluate(border) == "dotted"
    assert "among the answers" not in claims.first.inner_text()
    solid = show(large.folder).locator(".claim").first
    assert "It rests on 9,500 answers" in solid.inner_text() and "Small group" not in solid.inner_text()
    assert solid.evaluate(border) == "solid"


def test_what_is_copied_is_what_was_written(show, study):
    page = show(study.folder, "#repeat")
    written = Repetition([{"prompt": f"{MARKUP}\r\n{{question}}"}])
    for number, expected in enumerate([written.command(), written.python()]):
        page.locator("#repeat button").nth(number).click()
        page.locator("#repeat [role=status]:text('Copied')").nth(number).wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == expected
    assert page.inner_text("#repeat .note") == MARKUP


def test_only_the_pages_own_scripts_may_run_and_without_them_there_are_pictures(browser, study):
    page = browser.new_page(offline=True, java_script_enabled=False)
    page.goto((study.folder / "report.html").as_uri())
    policy = page.get_attribute("meta[http-equiv]", "content")
    scripts = policy.partition("script-src")[2].split()
    assert policy.startswith("default-src 'none'") and [own[:8] for own in scripts] == ["'sha256-"] * 2
    assert page.is_visible("#figure-delta_p img")


def test_notebooks_are_shown_text(marked_up):
    answers, result = marked_up
    questions = al.Questions(tuple(answer.question for answer in answers))
    for shown in (answers, answers[3], result, questions):
        html = shown._repr_html_()
        assert "&lt;img src=x" in html and "<img" not in html
    assert "> Brazil</span>" in answers._repr_html_()


def test_a_narrow_screen_breaks_no_heading_inside_a_word(show, tmp_path):
    write_page(tmp_path, {}, al.load_run(STORED / "2/run"))
    page = show(tmp_path, width=400)
    lines_of_longest_word = """heading => {
        const text = heading.firstChild, start = text.data.indexOf("Information"), word = new Range();
        word.setStart(text, start);
        word.setEnd(text, start + "Information".length);
        return word.getClientRects().length;
    }"""
    assert page.locator("#verdicts thead th").last.evaluate(lines_of_longest_word) == 1


@pytest.mark.parametrize("width", [1400, 400])
def test_every_link_to_a_layer_opens_a_box_that_names_its_measure_and_stays(show, study, width):
    page = show(study.folder, width=width)
    links = page.locator(".claim a[data-layer]").all()
    assert len(links) >= 4
    for link in links:
        label = page.inner_text(f"{link.get_attribute('href')} h3")
        link.click()
        page.wait_for_selector("#readout:visible")
        for chart in page.locator(".u-over").all():
            chart.dispatch_event("pointerleave")  # as when a chart scrolls away from under the mouse
        assert page.is_visible("#readout") and label.startswith(page.inner_text("#readout caption"))
        page.keyboard.press("Escape")


def test_a_count_of_fewer_than_all_answers_says_which_they_are(show, tmp_path):
    run = al.load_run(STORED / "2/run")
    lacking = run.exclusions.iloc[:1].assign(scope=CONTROL_SCOPE, reason="too short", count=3)
    write_page(tmp_path, {}, replace(run, exclusions=lacking))
    assert "41 wrong answers, among the answers that have a random cut." in show(tmp_path).inner_text("#findings")
