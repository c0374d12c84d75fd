import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import anchor_lens as al
from anchor_lens.figures.panels import COLOURS, GREY
from anchor_lens.results.charts import Chart, Series, chart_rows


def results(model="org/model", dataset="set", values=(-10.0, np.nan, -30.0, -40.0)):
    lines = [("knockout", "Q-Anchored"), ("knockout", "A-Anchored"), ("random", "Q-Anchored")]
    rows = [
        (model, dataset, "delta_p", series, pathway, layer, value + shift, value + shift - 1, value + shift + 1, 30)
        for shift, (series, pathway) in enumerate(lines)
        for layer, value in enumerate(values)
    ]
    columns = ["model", "dataset", "measure", "series", "pathway", "layer", "value", "low", "high", "n"]
    return al.Results(curves=pd.DataFrame(rows, columns=columns))


def drawn(ax):
    return [line for line in ax.lines if len(line.get_xdata()) == 4]


def test_a_panel_per_model_and_a_line_per_pathway_and_dataset():
    figure = al.figures.delta_p([results(m, d) for m in ("org/a", "org/b") for d in ("x", "y")], controls=False)
    assert [ax.get_title() for ax in figure.axes] == ["a", "b"]
    lines = drawn(figure.axes[1])
    assert [line.get_linestyle() for line in lines] == ["-", "--", "-", "--"]
    assert lines[0].get_color() == lines[1].get_color() != lines[2].get_color()
    np.testing.assert_array_equal(lines[1].get_ydata(), [-9, np.nan, -29, -39])
    assert [text.get_text() for text in figure.legends[0].texts] == ["x", "y", "Q-Anchored", "A-Anchored"]


def test_the_control_is_drawn_unless_declined_and_a_lone_point_is_visible():
    (ax,) = al.figures.delta_p(results()).axes
    assert len(drawn(ax)) == 3
    assert [0, -10] in [point for dots in ax.collections for point in dots.get_offsets().tolist()]


def test_drawing_on_the_users_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert al.figures.delta_p(results(), axes=right) is figure
    assert (len(drawn(left)), len(drawn(right))) == (0, 3)
    assert right.get_ylabel() == "ΔP (points)"
    with pytest.raises(al.AnchorLensError, match="1 panels, but 2 axes"):
        al.figures.delta_p(results(), axes=[left, right])


def test_missing_or_clashing_curves_are_refused():
    with pytest.raises(al.AnchorLensError, match="hold no saliency curves"):
        al.figures.saliency(results())
    with pytest.raises(al.AnchorLensError, match="their lines would mix"):
        al.figures.delta_p([results(), results()])


def test_names_stay_text_in_labels_and_spreadsheets(tmp_path):
    al.figures.save(results(model=r"$\broken$", dataset="=1+1"), tmp_path)
    table = pd.read_csv(tmp_path / "delta_p.csv")
    assert (table["dataset"][0], table["value"][0]) == ("'=1+1", -10)
    assert (tmp_path / "delta_p.png").read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in (tmp_path / "delta_p.pdf").read_bytes()


def look(line):
    return line.get_color(), line.get_linestyle(), line.get_marker(), line.get_linewidth()


def test_with_one_dataset_the_pathways_have_colours_and_every_key_is_one_line():
    figure = al.figures.delta_p(results(dataset="popqa"))
    (ax,) = figure.axes
    assert [line.get_color() for line in drawn(ax)] == [*COLOURS[:2], GREY]
    assert ax.get_title() == "model on PopQA"
    keys = [look(line) for line in figure.legends[0].get_lines()]
    assert keys == [look(line) for line in drawn(ax)] and len(set(keys)) == 3


@pytest.mark.parametrize("by_dataset", [False, True])
@pytest.mark.parametrize("datasets", [["x"], ["x", "y"]])
def test_no_two_lines_of_a_panel_look_alike(datasets, by_dataset):
    series = {name: Series(name, control="control" in name) for name in ("a", "b", "control a", "control b")}
    tables = [results(dataset=dataset).curves.query("series == 'knockout'") for dataset in datasets]
    curves = pd.concat(table.assign(measure="mine", series=name) for table in tables for name in [*series, "hook"])
    charts = chart_rows({"mine": Chart("Mine", series=series, by_dataset=by_dataset)})
    for ax in al.figures.chart(al.Results(curves=curves, charts=charts), "mine").axes:
        assert len({look(line) for line in drawn(ax)}) == len(drawn(ax)) >= 10


@pytest.mark.parametrize(("layers", "marker"), [([0, 8, 16, 24], "."), (list(range(32)), "None")])
def test_few_layers_are_marked(layers, marker):
    curves = results(values=[-1.0] * len(layers)).curves
    (ax,) = al.figures.delta_p(al.Results(curves=curves.assign(layer=layers * 3))).axes
    assert ax.lines[0].get_marker() == marker
    assert (ax.get_xticks().tolist() == layers) == (marker == ".")


@pytest.mark.parametrize(
    ("n", "reason"), [(0, "not measured"), (19, "under 20 examples"), (196, "the value is undefined")]
)
def test_a_missing_line_has_no_key_and_its_true_reason(n, reason):
    curves = results(values=[-1.0] * 4).curves
    curves.loc[curves["series"] == "random", ["value", "n"]] = [np.nan, n]
    (legend,) = al.figures.delta_p(al.Results(curves=curves)).legends
    assert (
        " ".join(legend.get_title().get_text().split())
        == f"No line for “Control: random tokens cut, Q-Anchored”: {reason}."
    )
    assert [text.get_text() for text in legend.texts] == ["Q-Anchored", "A-Anchored"]
    (ax,) = al.figures.delta_p(al.Results(curves=curves.assign(value=np.nan, n=n))).axes
    assert [" ".join(text.get_text().split()) for text in ax.texts] == [f"No lines: {reason}"]


@pytest.mark.parametrize("on_own_axes", [False, True])
def test_a_difference_has_its_own_axis_within_its_panels_place(on_own_axes):
    rates = results().curves.query("series == 'random'").assign(measure="flip_rate", pathway="all")
    curves = pd.concat([rates.assign(series="knockout"), rates, rates.assign(series="difference", value=0.5)])
    figure = al.figures.flip_rate(al.Results(curves=curves), axes=Figure().subplots() if on_own_axes else None)
    figure.draw_without_rendering()
    (ax,) = figure.axes
    (strip,) = ax.child_axes
    assert (len(drawn(ax)), drawn(strip)[0].get_ydata().tolist()) == (2, [0.5] * 4)
    assert (strip.get_ylabel(), strip.get_xlabel(), ax.get_xlabel()) == ("Difference", "Layer", "")
    place = ax.get_position(original=True).transformed(figure.transFigure)
    assert strip.bbox.y0 == pytest.approx(place.y0) and strip.bbox.y1 < ax.bbox.y0 < ax.bbox.y1 == pytest.approx(
        place.y1
    )


def test_benchmarks_have_their_papers_names_unless_two_would_then_look_alike():
    def keys(*datasets):
        return [
            text.get_text()
            for text in al.figures.delta_p([results(dataset=name) for name in datasets]).legends[0].texts
        ]

    assert keys("triviaqa", "nq (pilot)", "Mass-mean, popqa", "my popqa")[:4] == [
        "TriviaQA",
        "NQ (pilot)",
        "Mass-mean, PopQA",
        "my popqa",
    ]
    assert keys("popqa", "PopQA")[:2] == ["popqa", "PopQA"]


def test_a_line_that_many_datasets_lack_is_named_once():
    curves = results(values=[-1.0] * 4).curves
    curves.loc[curves["pathway"] == "A-Anchored", ["value", "n"]] = [np.nan, 5]
    (legend,) = al.figures.delta_p([al.Results(curves=curves.assign(dataset=name)) for name in "abcd"]).legends
    assert (
        " ".join(legend.get_title().get_text().split()) == "Where there is no line for “A-Anchored”: under 20 examples."
    )


def test_a_pathway_that_no_example_has_was_still_measured():
    curves = results(values=[-1.0] * 4).curves
    curves.loc[curves["pathway"] == "A-Anchored", ["value", "n"]] = [np.nan, 0]
    (legend,) = al.figures.delta_p(al.Results(curves=curves)).legends
    assert legend.get_title().get_text() == "No line for “A-Anchored”: under 20 examples."


def test_datasets_get_the_colours_only_where_several_have_lines_in_one_panel():
    unmeasured = results(dataset="nq").curves.assign(value=np.nan, n=0)
    figure = al.figures.delta_p([al.Results(curves=unmeasured), results(dataset="popqa"), results("other", "nq")])
    assert [ax.get_title() for ax in figure.axes] == ["model on PopQA", "other on NQ"]
    for ax in figure.axes:
        visible = [line for line in drawn(ax) if not np.isnan(line.get_ydata()).all()]
        assert [line.get_color() for line in visible] == [*COLOURS[:2], GREY]
    assert figure.legends[0].get_title().get_text().startswith("No line for NQ of model: not measured.")


def test_each_dataset_gets_its_own_panels_when_asked():
    figure = al.figures.delta_p([results(m, d) for m in ("a", "b") for d in ("x", "y")], by_dataset=True)
    assert [ax.get_title() for ax in figure.axes] == ["a on x", "a on y", "b on x", "b on y"]
    assert [line.get_color() for line in drawn(figure.axes[3])] == [*COLOURS[:2], GREY]


def test_the_key_of_a_control_has_the_colours_and_dashes_of_its_lines():
    of_both = results().curves
    curves = pd.concat([of_both, of_both.query("series == 'random'").assign(pathway="A-Anchored")])
    (legend,) = al.figures.delta_p([al.Results(curves=curves.assign(dataset=name)) for name in "xy"]).legends
    assert [text.get_text() for text in legend.texts][-2:] == [
        f"Control: random tokens cut, {pathway}" for pathway in ("Q-Anchored", "A-Anchored")
    ]
    thin = [(line.get_color(), line.get_linestyle()) for line in legend.findobj(Line2D) if line.get_linewidth() < 1]
    assert thin == [(colour, dashes) for dashes in ("-", "--") for colour in COLOURS[:2]]
