"""Long replies in the report, in a real browser."""

import warnings
from dataclasses import replace

import pytest

import anchor_lens as al
from anchor_lens.report.page import write_page
from tests.support.long_replies import PROMPT, labelled_replies

pytestmark = pytest.mark.wide
OPENING = "😀 <b>So</b> </script>"


@pytest.fixture(scope="module")
def report(zoo, tmp_path_factory):
    questions = list(labelled_replies(30))
    questions[0] = replace(questions[0], prediction=f"{OPENING} it is. It is in Narnia.", wrong_spans=["Narnia"])
    lens = zoo.lens("llama")
    with warnings.catch_warnings(action="ignore", category=al.AnchorLensWarning):
        result = al.analyses.pathways(lens, lens.answer(questions, prompt=PROMPT).segments(), layers=[1, 2])
    folder = tmp_path_factory.mktemp("replies")
    write_page(folder, {}, result)
    return folder, result


@pytest.mark.parametrize("width", [400, 1100])
def test_a_reply_is_shown_once_as_text_with_its_segments(show, report, width):
    folder, result = report
    page = show(folder, "#examples?layer=2", width)
    assert page.inner_text("#count").endswith("with segments of 60 replies")
    assert page.locator(".written").all_text_contents() == result.replies["text"][:50].tolist()
    assert (folder / "report.html").read_text().count("it is. It is in Narnia") == 1
    assert page.locator("#example-table b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    rows = result.effects.query("condition == 'knockout' and layer == 2").merge(result.answers)
    shown = page.locator(".written .segment").evaluate_all("all => all.map(s => [s.textContent, s.dataset.signs])")
    signs = {"correct": "✓", "incorrect": "✗"}
    expected = [[row.text, f"{signs[row.grade]} {row.pathway[0]} {row.p_clean:.2f}"] for row in rows.itertuples()]
    assert shown == expected[: len(shown)]


def test_filters_keep_whole_replies_and_a_reply_opens_to_its_matching_segments(show, report):
    folder, result = report
    page = show(folder, "#examples?grade=incorrect")
    wrong = result.answers.query("grade == 'incorrect'")
    assert page.locator(".reply").count() == wrong["reply_id"].nunique()
    assert page.locator(".written .segment:not(.unmatched)").all_text_contents() == wrong["text"].tolist()
    page.click(".reply >> nth=0")
    assert page.locator(".of-reply .of-question").all_text_contents() == ["2. It is in Narnia."]
