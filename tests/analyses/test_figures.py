import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import anchor_lens as al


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
