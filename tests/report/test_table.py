"""The report's table of examples in a real browser: filters, exports, the address and paging."""

import json
from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

from anchor_lens.report.page import write_page
from anchor_lens.results.tables import combine
from tests.support.invented import FORMULA, MARKUP, invented

pytestmark = pytest.mark.wide


def column(page, name):
    return page.locator(f".example .of-{name}").all_text_contents()


def count(page):
    return int(page.inner_text("#count").split()[0].replace(",", ""))


def at_layer(results, layer):
    rows = results.effects.query("condition == 'knockout' and layer == @layer").merge(results.answers)
    return rows.assign(delta=100 * np.where(rows["p_clean"] > 0.5, 1, -1) * (rows["p"] - rows["p_clean"]))


@pytest.mark.parametrize("name", ["study", "large"])
def test_filters_combine_and_the_export_is_what_they_keep(show, download, request, name):
    report = request.getfixturevalue(name)
    page, rows = show(report.folder, "#examples"), at_layer(report.results, 19)
    assert count(page) == len(report.results.answers) and len(column(page, "grade")) == 50
    page.click("text=Confidently wrong >> nth=-1")
    page.select_option("#pathway", "Q-Anchored")
    page.select_option("#layer", "19")
    rows = rows.query("grade == 'incorrect' and p_clean >= 0.8 and pathway == 'Q-Anchored'")
    assert count(page) == len(rows) > 5

    exported = pd.read_csv(download(page, "#export-csv").path(), dtype=str)
    assert exported["id"].tolist() == rows["id"].tolist() and set(exported["layer"]) == {"19"}
    for theirs, ours in (("p_clean", "p_clean"), ("p_knockout", "p")):
        assert exported[theirs].astype(float).tolist() == rows[ours].round(4).tolist()
    assert exported["delta_p"].astype(float).tolist() == pytest.approx(rows["delta"].tolist(), abs=0.06)

    page.click("#clear")
    page.select_option("#layer", "18")
    rows = at_layer(report.results, 18)
    for act, control, value, condition in [
        (page.select_option, "model", "org/small", "model == 'org/small'"),
        (page.select_option, "dataset", "geography", "dataset == 'geography'"),
        (page.fill, "after_to", "0.7", "p <= 0.7"),
        (page.fill, "after_from", "0.1", "p >= 0.1"),
        (page.fill, "delta_to", "-10", "delta <= -10"),
        (page.fill, "before_to", "0.45", "p_clean <= 0.45"),
        (page.fill, "search", "narnia TOWN", "text.str.contains('Narnia')"),
    ]:
        act(f"#{control}", value)
        rows = rows.query(condition)
        if control not in ("model", "dataset"):  # those alone keep the answers that have no score
            # ΔP comes from two packed scores, so an example within 0.005 points of a bound may fall either way.
            assert count(page) == pytest.approx(len(rows), abs=len(rows) // 1000) and len(rows) > 3
    page.click("th[data-sort=after]")
    page.click("th[data-sort=after]")
    assert column(page, "after") == [f"{p:.2f}" for p in sorted(rows["p"], reverse=True)[:50]]


@pytest.mark.parametrize("name", ["study", "large"])
def test_back_brings_a_layers_numbers_and_its_label_together(show, request, name):
    report = request.getfixturevalue(name)
    page = show(report.folder, "#examples?grade=incorrect")

    def assert_shows(layer):
        page.wait_for_selector(f"#at-layer:text-is('At layer {layer}')")
        expected = at_layer(report.results, layer).query("grade == 'incorrect'")[:50]
        assert page.input_value("#layer") == str(layer)
        assert column(page, "before") == [f"{p:.2f}" for p in expected["p_clean"]]
        assert column(page, "pathway") == expected["pathway"].tolist()

    page.select_option("#layer", "17")
    page.select_option("#layer", "20")
    page.click("nav >> text=Settings")
    page.goto("about:blank")
    page.go_back()
    assert_shows(20)
    page.go_back()
    page.go_back()
    assert_shows(17)
    page.locator("#delta_from").press_sequentially("-12.5")
    assert "delta_from=-12.5" in page.url
    page.go_back()
    assert_shows(17)
    assert page.input_value("#delta_from") == ""


def test_paging_keeps_the_readers_place(show, large):
    page = show(large.folder, "#examples")
    page.locator(".example").nth(2).click()
    page.locator(".next").last.click()
    first = page.locator(".example").first
    assert "Town 50?" in first.inner_text() and 0 < first.bounding_box()["y"] < 300
    page.keyboard.press("Enter")
    page.select_option("#layer", "17")
    page.reload()
    assert page.inner_text(".place") == "51–100" and "id: q50" in page.inner_text(".detail")
    page.click(".previous")
    assert "id: q2" in page.inner_text(".detail")
    page.click(".next")
    page.fill("#search", "q9999")
    assert page.inner_text(".place") == "1–1" and page.inner_text("#count") == "1 of 10,000 examples"


def test_questions_and_answers_stay_text(show, study, download):
    page = show(study.folder, "#examples?" + urlencode({"dataset": MARKUP, "model": "org/small"}))
    first = pd.read_csv(download(page, "#export-csv").path()).iloc[:2]
    assert first["question"].tolist() == [f"'{FORMULA} is Town 0?", f"{MARKUP} is Town 1?"]
    assert first["answer"].tolist() == ["Brazil", "'@Narnia"]
    lines = download(page, "#export-jsonl").path().read_text().splitlines()
    assert json.loads(lines[0])["question"] == f"{FORMULA} is Town 0?"
    assert json.loads(lines[1])["gold"] == ["Brazil", MARKUP]

    page.fill("#search", "sao paulo")
    assert count(page) == 1
    page.fill("#search", MARKUP)
    page.click(".example")
    page = show(study.folder, "#" + page.url.partition("#")[2])
    assert page.input_value("#search") == page.input_value("#dataset") == MARKUP
    assert f"Q: {MARKUP} is Town 1?\nA: @Narnia\n\nid: <b>&page=2" in page.inner_text(".detail pre")
    assert page.inner_text(".detail mark.exact_question") == "Town 1"
    assert page.title() == "anchor-lens report" and page.locator("img").count() == 1


def test_an_address_that_asks_for_too_much_is_told_so(show, study):
    asked = {"layer": "99", "model": MARKUP, "before_to": "x", "sort": "constructor", "grade": "correct", "page": "900"}
    page = show(study.folder, "#examples?" + urlencode(asked))
    assert f"filter by model “{MARKUP}”, layer “99”, before_to “x”, sort “constructor”," in page.inner_text("#ignored")
    assert count(page) == 288 and page.inner_text(".place") == "251–288"


def test_exclusions_lead_to_their_questions(show, study):
    page = show(study.folder, "#exclusions")
    entries = page.locator("#exclusions ul").nth(1).locator("li")
    assert entries.nth(0).inner_text() == "1,883 questions left out of the dataset: not in the sample"
    assert entries.nth(0).locator("a").count() == 0
    entries.nth(1).locator("a").click()
    assert column(page, "pathway") == ["Left out: graded abstained"] * 8 and page.input_value("#dataset") == MARKUP
    page.locator("#exclusions a").last.click()
    page.click(".example")
    assert count(page) == 3
    assert "left out of the random control and its claims: too few other words" in page.inner_text(".detail")


def test_a_layer_that_a_model_lacks_is_no_finding(show, tmp_path):
    deep, shallow = invented(["deep"], ["set"], 60, range(18, 22)), invented(["shallow"], ["set"], 60, range(19, 21))
    write_page(tmp_path, {}, combine([deep, shallow]))
    page = show(tmp_path, "#examples?layer=21&pathway=Q-Anchored")
    assert count(page) == len(at_layer(deep, 21).query("pathway == 'Q-Anchored'"))
    assert page.inner_text("#unprobed").startswith("shallow on set was not probed at layer 21, only at 19, 20.")
    page.select_option("#model", "shallow")
    assert page.inner_text("#count") == "Not probed at this layer" and page.is_hidden("#no-match")
    page.select_option("#layer", "20")
    assert page.is_hidden("#unprobed") and count(page) > 0


def test_the_search_takes_text_as_people_type_it(show, tmp_path):
    results = invented(["model"], ["set"], 40, range(19, 21))
    texts = ["Who wrote Finnegan’s Wake?", "Who's there?", "Where is Łódź?", "New York, New York", "York is not new"]
    texts += ["Tromsø–Gießen", "Who sang “Hey Jude”?", "काम", "がき"]
    results.answers.loc[2 : 1 + len(texts), "question"] = texts
    write_page(tmp_path, {}, results)
    page = show(tmp_path, "#examples")
    expected = {"finnegan's": 1, "who’s": 1, "lodz": 1, "ŁÓDŹ": 1, "new york": 2, '"new york"': 1, "“york is” new": 1}
    expected |= {'"new  yo': 1, "tromso-giessen": 1, '"hey jude"': 1, '"wake brazil"': 0}
    expected |= {"काम": 1, "कम": 0, "か": 0}
    for search, n_rows in expected.items():
        page.fill("#search", search)
        assert count(page) == n_rows, search


def test_a_range_takes_a_pasted_minus_sign_and_a_decimal_comma(show, study):
    page, rows = show(study.folder, "#examples?layer=19"), at_layer(study.results, 19)
    page.focus("#delta_to")
    page.keyboard.insert_text("−50")
    assert count(page) == len(rows.query("delta <= -50")) > 0
    page.fill("#before_from", "0,9")
    assert count(page) == len(rows.query("delta <= -50 and p_clean >= 0.9")) > 0
    page.fill("#before_from", "high")
    assert "before_from “high”" in page.inner_text("#ignored") and page.input_value("#before_from") == "high"


def test_typing_a_layer_is_one_step_back(show, study):
    page = show(study.folder, "#examples?grade=correct")
    page.focus("#layer")
    page.keyboard.type("19")
    assert page.input_value("#layer") == "19"
    page.go_back()
    page.wait_for_selector("#at-layer:text-is('At the best layer')")
    assert page.input_value("#grade") == "correct"


def test_a_rows_chart_comes_first_with_its_axes_and_values(show, tmp_path):
    results = invented(["model"], ["set"], 40, range(12, 22))
    answers = results.answers.assign(gold=[[f"Alias {number}" for number in range(211)]] * 40)
    write_page(tmp_path, {}, replace(results, answers=answers))
    page = show(tmp_path, "#examples?layer=19&open=0:q0", width=400)
    chart = page.locator(".detail svg")
    assert chart.bounding_box()["y"] - page.locator(".detail").bounding_box()["y"] < 30
    assert {"Layer", "P(correct)"} <= set(chart.locator("text").all_text_contents())
    assert "Alias 210" not in page.inner_text(".detail")

    def values_at(layer):
        cut, random = results.effects.query("id == 'q0' and layer == @layer").itertuples()
        after = f"{cut.p:.2f} after the knockout, {random.p:.2f} after the random cut"
        return f"At layer {layer}: {cut.p_clean:.2f} before, {after}"

    assert page.inner_text(".detail .values") == values_at(19)
    chart.tap(position={"x": chart.bounding_box()["width"] - 5, "y": 40})
    assert page.inner_text(".detail .values") == values_at(21)
    page.click(".detail >> text=The gold answers")
    assert "Alias 210" in page.inner_text(".detail")
