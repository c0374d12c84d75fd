"""The report's charts in a real browser."""

import re
from dataclasses import replace

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.report.page import write_page
from anchor_lens.results.charts import Chart, chart_rows
from anchor_lens.results.tables import combine
from tests.support.invented import MARKUP, STORED

pytestmark = pytest.mark.wide

DELTA_P = "#figure-delta_p"
LABELS = {"knockout": "{}", "random": "Control: random tokens cut, {}"}
PIXELS = """(canvas, [red, green, blue]) => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d"), rows = [];
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < data.length; at += 4) {
    const isLine = data[at] === red && data[at + 1] === green && data[at + 2] === blue && data[at + 3] === 255;
    if (isLine) rows.push([(at / 4) % canvas.width, Math.floor(at / 4 / canvas.width)]);
  }
  return rows;
}"""
BLUE, ORANGE = (0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)


def readout(page):
    """The place, and each line's numbers by its group and label."""
    rows = page.locator("#readout tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")
    found, group = {}, ""
    for label, *cells in rows[1:]:
        if cells:
            numbers = re.findall(r"−?[\d.]+", " ".join(cells))
            found[group, label] = [float(number.replace("−", "-")) for number in numbers]
        else:
            group = label
    return rows[0][0], found


def in_table(points):
    return {
        (row.dataset, LABELS[row.series].format(row.pathway)): pytest.approx(
            [number for number in (row.value, row.low, row.high, row.n) if pd.notna(number)], rel=5e-4
        )
        for row in points.itertuples()
    }


def test_the_pointer_and_the_keyboard_read_the_table_that_is_offered(show, study, download):
    page = show(study.folder, "#figures")
    for kind in ("pdf", "csv"):
        saved = download(page, f"{DELTA_P} a[download$={kind}]")
        assert saved.path().read_bytes() == (study.folder / "figures" / saved.suggested_filename).read_bytes()
    table = pd.read_csv(saved.path())

    area = page.locator(f"{DELTA_P} .u-over").nth(1)
    area.hover(position={"x": 0.75 * area.bounding_box()["width"], "y": 5})
    assert readout(page) == ("Layer 19", in_table(table.query("model == 'org/large' and layer == 19")))
    assert page.locator("#readout img").count() == 0

    page.mouse.move(0, 0)
    page.locator(f"{DELTA_P} .chart").first.focus()
    assert table["value"].isna().any(), "a gap should be among them"
    for layer in range(21, 11, -1):
        page.keyboard.press("End" if layer == 21 else "ArrowLeft")
        assert readout(page) == (f"Layer {layer}", in_table(table.query("model == 'org/small' and layer == @layer")))
    page.keyboard.press("Escape")
    assert page.is_hidden("#readout")


def test_lines_have_their_legends_colours_and_can_be_hidden(show, study):
    page = show(study.folder, "#figures")
    canvas, legend = page.locator(f"{DELTA_P} canvas").first, page.locator(f"{DELTA_P} .legend")
    strokes = legend.locator("td:nth-child(3) path").evaluate_all("all => all.map(own => getComputedStyle(own).stroke)")
    assert strokes == [f"rgb{ORANGE}"] * 4 and canvas.evaluate(PIXELS, ORANGE)

    legend.get_by_role("button", name=MARKUP, exact=True).click()
    legend.get_by_role("button", name="geography: A-Anchored").click()
    assert not canvas.evaluate(PIXELS, ORANGE)
    page.reload()
    page.locator(f"{DELTA_P} .u-over").first.hover()
    assert canvas.evaluate(PIXELS, BLUE) and not canvas.evaluate(PIXELS, ORANGE)
    assert len(readout(page)[1]) == 3 and ("geography", "A-Anchored") not in readout(page)[1]
    page.go_back()
    page.go_back()
    assert canvas.evaluate(PIXELS, ORANGE) and legend.locator("[aria-pressed=false]").count() == 0


def test_a_click_on_a_line_opens_the_examples_that_it_counts(show, study):
    page = show(study.folder, "#figures?search=Narnia")
    curves = study.results.curves.query("measure == 'delta_p' and series == 'knockout' and model == 'org/small'")
    sizes = curves.set_index(["dataset", "pathway", "layer"])["n"]
    page.locator(f"{DELTA_P} .legend").get_by_role("button", name="geography", exact=True).click()
    canvas = page.locator(f"{DELTA_P} canvas").first
    x, y = max(canvas.evaluate(PIXELS, ORANGE), key=lambda pixel: pixel[1])  # the lowest line is the Q-Anchored one
    page.mouse.click(canvas.bounding_box()["x"] + x, canvas.bounding_box()["y"] + y)
    layer = int(page.input_value("#layer"))
    assert page.inner_text("#count") == f"{sizes[MARKUP, 'Q-Anchored', layer]} of 640 examples"
    assert 0 < page.locator("#count").bounding_box()["y"] < 900

    page.go_back()
    page.wait_for_function("document.querySelector('#figure-delta_p').getBoundingClientRect().top > 0")
    page.locator(f"{DELTA_P} .chart").first.focus()
    for key in ("Home", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#count") == f"{sizes[MARKUP, 'A-Anchored', 13]} of 640 examples"


@pytest.mark.parametrize("chart_top", [60, 320, 640])
def test_a_finger_gets_a_box_that_covers_no_chart_and_takes_its_own_taps(show, study, chart_top):
    page = show(study.folder, "#figures", width=400)
    chart = page.locator(f"{DELTA_P} .chart").first
    chart.evaluate("(own, top) => scrollBy(0, own.getBoundingClientRect().top - top)", chart_top)
    page.locator(f"{DELTA_P} .u-over").first.tap(position={"x": 2, "y": 2})
    box, area = page.locator("#readout").bounding_box(), chart.bounding_box()
    assert readout(page)[0] == "Layer 12" and box["x"] >= 0 and box["x"] + box["width"] <= 400
    assert box["y"] >= area["y"] + area["height"] - 1 or box["y"] + box["height"] <= area["y"] + 1

    address = page.url
    for row in page.locator("#readout tr").all():
        row.tap()
    assert page.url == address and readout(page)[0] == "Layer 12"
    page.get_by_role("button", name="Show all the examples at this layer").tap()
    assert page.input_value("#layer") == "12" and page.is_hidden("#readout")


def test_a_point_opens_just_the_examples_that_it_counts(show, download, lens, result, tmp_path):
    @al.experiment(label="Every other")
    def every_other(lens, result):
        return [number if number % 2 else float("nan") for number in range(len(result.examples))]

    results = combine([result, every_other(lens, result)])
    write_page(tmp_path, {}, results)
    effects = results.effects.query("layer == 1")
    random = effects.query("condition == 'random' and draw == 0")
    assert 0 < len(random) < len(result.examples)

    def choose(figure, label):
        page = show(tmp_path, "#figures")
        page.locator(f"#figure-{figure} .chart").first.focus()
        for key in ("Home", "ArrowRight"):
            page.keyboard.press(key)
        for _ in range(4):
            if page.locator("#readout .picked th").all_text_contents() != [label]:
                page.keyboard.press("ArrowDown")
        assert page.inner_text("#readout .picked th") == label
        return page

    for figure, label, expected in [
        ("delta_p", "Control: random tokens cut, A-Anchored", random[~random["flipped"]]),
        ("flip_rate", "Knockout", random),
        ("every_other", "A-Anchored", effects.query("condition == 'every_other' and pathway == 'A-Anchored'")),
    ]:
        page = choose(figure, label)
        assert f"for the {len(expected)} examples of this point" in page.inner_text("#readout")
        page.keyboard.press("Enter")
        assert pd.read_csv(download(page, "#export-csv").path(), dtype=str)["id"].tolist() == expected["id"].tolist()

    page = choose("accuracy", "Control: shifts permuted, A-Anchored")
    page.keyboard.press("Enter")
    assert "no list of examples" in page.inner_text("#readout") and "examples" not in page.url.partition("#")[2]


def test_one_click_hides_every_control(show, study):
    page = show(study.folder, "#figures")
    page.get_by_role("button", name="Hide the controls").first.click()
    for figure, n_findings in (("delta_p", 4), ("flip_rate", 1)):
        page.locator(f"#figure-{figure} .chart").first.focus()
        page.keyboard.press("End")
        assert [label.startswith("Control") for _, label in readout(page)[1]] == [False] * n_findings
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Show the controls").last.click()
    assert page.locator(".legend [aria-pressed=false]").count() == 0


def test_an_empty_chart_blames_no_group_that_is_large(show, study, tmp_path):
    curves = study.results.curves.query("measure == 'delta_p' and dataset == 'geography'")
    sizes = curves["model"].map({"org/small": 19, "org/large": 196})
    write_page(tmp_path, {}, al.Results(curves=curves.assign(value=float("nan"), n=sizes)))
    page = show(tmp_path)
    assert page.locator(".empty").all_inner_texts() == [
        "No lines: under 20 examples",
        "No lines: the value is undefined",
    ]
    assert page.locator(".legend button").count() == 0


def test_experiments_and_retention_are_charts_and_a_heat_map_offers_its_files(show, download, tmp_path):
    run = al.load_run(STORED / "2/run")
    curves = pd.concat([run.curves, run.curves.query("measure == 'flip_rate'").assign(measure="map")])
    run = replace(run, curves=curves, charts=pd.concat([run.charts, chart_rows({"map": Chart("Map", kind="heat")})]))
    rows = [{"step": step, "kept": step % 4, "candidates": 3, "loss": 1 / step} for step in range(1, 41)]
    training = al.retention.read_log(rows, "replay", name="<i>", scalars=["loss"])
    al.figures.save(run, tmp_path / "figures", only=["map"])
    write_page(tmp_path, {path.name: path.read_bytes() for path in tmp_path.glob("figures/map.*")}, run, [training])
    page = show(tmp_path)

    def read(figure, panel=0):
        page.locator(f"#figure-{figure} .chart").nth(panel).focus()
        page.keyboard.press("End")
        return readout(page)[1]

    own = run.curves.query("measure == 'stream_length' and series == 'knockout' and pathway == 'A-Anchored'").iloc[-1]
    assert read("stream_length")["", "A-Anchored"] == pytest.approx(own[["value", "low", "high", "n"]].tolist(), 5e-4)
    assert ("", "Control: shifts permuted, A-Anchored") in read("popularity")
    last = training.steps.iloc[-1][["value", "low", "high", "candidates"]].tolist()
    assert read("retention") == {("", "<i>"): pytest.approx(last, rel=5e-4, abs=1e-9)}
    assert read("retention", 1) == {("", "<i>"): [0.025, 1]}

    canvas = page.locator("#figure-retention canvas").first
    smooth = canvas.evaluate(PIXELS, BLUE)
    page.select_option("#figure-retention select", "0")
    assert len(canvas.evaluate(PIXELS, BLUE)) > len(smooth) and "smoothing=0" in page.url

    assert page.locator("#figure-map img").evaluate("image => image.checkVisibility() && image.naturalWidth") > 500
    assert download(page, "#figure-map a[download$=pdf]").path().read_bytes().startswith(b"%PDF")
    assert len(pd.read_csv(download(page, "#figure-map a[download$=csv]").path())) == 6
