import pickle
import re
from functools import partial
from io import BytesIO
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import anchor_lens as al
from anchor_lens.figures.panels import COLOURS, GREY, NEUTRAL
from anchor_lens.results.charts import Chart, chart_rows
from anchor_lens.results.retention import Retention
from tests.support.lettering import drawn_texts, faults

pytestmark = [pytest.mark.wide, pytest.mark.filterwarnings("error::anchor_lens.AnchorLensWarning")]

HOOK = (
    "scale_attention(keys='exact_question', queries='exact_answer', factor=0.25, layers=range(4, 20), site='pattern')"
)
MODEL = "DeepSeek-R1-Distill-Llama-70B-finetuned-on-support-tickets-checkpoint-12000"
DATASET = r"our_$\own$_support_questions_2025_validation"
PATHWAYS = ("Q-Anchored", "A-Anchored")


def curves(measure="delta_p", models=(MODEL,), datasets=(DATASET,), series=("knockout", "random", HOOK), **more):
    levels = {"model": models, "dataset": datasets, "series": series, "pathway": PATHWAYS, "layer": range(32)} | more
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    value = -40 + 40 * np.sin(table.index / 9)
    return table.assign(measure=measure, value=value, low=value - 3, high=value + 3, n=30)


def described(table, label="A long name for what a user's own experiment measures (in its units)", **style):
    results = al.Results(curves=table, charts=chart_rows({"mine": Chart(label, **style)}))
    return partial(al.figures.chart, results, "mine")


def lines():
    return partial(al.figures.delta_p, al.Results(curves=curves()))


def heat(rows=(DATASET, "other tokens", "last token")):
    return described(curves("mine", series=rows, pathway=["all"]), kind="heat")


def heads(layers=4):
    table = curves(
        "head_knockout",
        series=["knockout", "random"],
        pathway=["all"],
        layer=[19],
        head=range(32),
        patched_layer=range(layers),
    )
    return partial(al.figures.head_knockout, al.Results(curves=table))


def detection():
    run = al.load_run(Path(__file__).parents[1] / "stored/1/run")
    tables = {name: getattr(run, name).assign(model=MODEL) for name in ("detection", "detection_coverage")}
    return partial(al.figures.detection, al.Results(**tables))


def transfer(datasets=("popqa", "triviaqa", DATASET)):
    table = pd.MultiIndex.from_product([datasets] * 2, names=["dataset", "trained_on"]).to_frame(index=False)
    return partial(al.figures.transfer, al.Results(transfer=table.assign(model=MODEL, method="probe", auc=0.75)))


def retention():
    steps = pd.DataFrame({"run": DATASET, "step": np.arange(9) * 25000, "value": 0.9, "learned": 0.1, "idk_rate": 0.2})
    return partial(al.figures.retention, Retention(metric="knowledge", steps=steps, settings={DATASET: {}}))


def differences():
    table = curves("flip_rate", series=["knockout", "random", "difference"], pathway=["all"], datasets=["a", DATASET])
    return partial(al.figures.flip_rate, al.Results(curves=table))


def own_experiment():
    return described(curves("mine"), by_dataset=True)


def unbroken(texts):
    return {re.sub(r"\s", "", text.get_text()).replace(r"\$", "$") for text in texts}


@pytest.mark.parametrize(("width", "inches"), [("single", 3.3), ("double", 7)])
@pytest.mark.parametrize("kind", [lines, differences, own_experiment, heat, heads, detection, transfer, retention])
def test_every_kind_of_figure_is_readable_with_long_names(kind, width, inches):
    figure = kind()(width=width)
    assert figure.get_figwidth() == inches
    assert faults(figure) == []


@pytest.mark.parametrize("width", [None, 2.5])
def test_wrapping_loses_no_letter(width):
    figure = lines()(width=width)
    assert {f"{MODEL}on{DATASET}", HOOK.replace(" ", "")} <= unbroken(drawn_texts(figure))
    assert faults(figure) == []
    assert figure.get_figwidth() == (width or 5.2)


def test_twelve_models_by_four_datasets_fit_half_a_page():
    models = [f"Mistral-{size}B-Instruct-v0.3" for size in range(12)]
    table = curves(models=models, datasets=["popqa", "triviaqa", "hotpotqa", "nq"], series=["knockout"])
    figure = al.figures.delta_p(al.Results(curves=table), width="double")
    assert [ax.get_title() for ax in figure.axes] == models
    assert faults(figure) == []
    assert figure.get_figheight() < 4.7
    assert all((ax.bbox.size / figure.dpi > (1.4, 0.9)).all() for ax in figure.axes)


def test_crowded_heads_are_named_by_their_layer():
    figure = heads(layers=32)(width="single")
    assert figure.axes[0].get_xlabel() == "Query head cut, by layer"
    assert faults(figure) == []


def test_a_pathway_without_values_says_so_in_narrow_panels():
    table = curves(models=list("abcd"), datasets=["set"], series=["knockout"])
    table.loc[(table["pathway"] == "Q-Anchored") | (table["model"] == "b"), ["value", "n"]] = [np.nan, 19]
    figure = al.figures.delta_p(al.Results(curves=table), width="double")
    texts = unbroken(drawn_texts(figure))
    assert {"Nolinefor“Q-Anchored”ofa,orfor“Q-Anchored”ofc,orfor“Q-Anchored”ofd:under20examples."} <= texts
    assert "Nolines:under20examples" in texts and "Q-Anchored" not in texts
    assert faults(figure) == []


def test_blank_names_are_drawn_as_they_are():
    figure = described(curves("mine", [" "], [""], ["", "a\nb"], pathway=["all"]), label="", kind="heat")(width=3)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["", r"a\nb"]


def test_what_a_size_cannot_hold_is_said():
    with pytest.warns(al.AnchorLensWarning, match=r"mine is 1\d\.\d inches tall at a width of 3.3"):
        figure = heat([f"token {number}" for number in range(80)])(width="single")
    assert len(figure.axes[0].get_yticklabels()) == 80
    with pytest.warns(al.AnchorLensWarning, match="transfer has too little room .* 3.3 inches"):
        transfer(list("abcdefghijklm"))(width="single")
    with pytest.warns(al.AnchorLensWarning, match="too little room for its text on these axes"):
        lines()(axes=Figure((2, 1.5)).subplots())


@pytest.mark.parametrize("width", ["triple", "3.3", 0, 84, True, float("nan")])
def test_an_unknown_width_is_refused_before_anything_is_written(width, tmp_path):
    with pytest.raises(al.AnchorLensError, match=r"'single' \(3.3 inches\), 'double' \(7 inches\)"):
        al.figures.save(al.Results(curves=curves()), tmp_path, width=width)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_text_fits_on_the_users_axes(layout):
    figure = Figure((7, 3.4), layout=layout)
    left, right = figure.subplots(1, 2)
    lines()(axes=left, width="double")
    heat()(axes=right, width="double")
    assert figure.get_size_inches().tolist() == [7, 3.4]
    assert HOOK.replace(" ", "") in unbroken(left.get_legend().texts)
    assert faults(figure) == []


def test_a_second_drawing_keeps_what_the_user_changed_in_the_first():
    left, right = Figure((7, 3.4), layout="constrained").subplots(1, 2)
    lines()(axes=left, width="double")
    left.set_title("Mine")
    left.get_legend().remove()
    heat()(axes=right, width="double")
    assert (left.get_title(), left.get_legend()) == ("Mine", None)


def test_the_users_own_spacing_and_type_stay():
    figure = Figure((6, 4))
    ax = figure.subplots()
    figure.subplots_adjust(left=0.2, bottom=0.13)
    ax.xaxis.label.set_fontsize(11)
    table = curves("accuracy", ["model"], ["set"], ["knockout"]).assign(value=90.0, low=89.0, high=91.0)
    al.figures.accuracy(al.Results(curves=table), axes=ax)
    assert ax.get_position().min.tolist() == pytest.approx([0.2, 0.13])
    assert ax.xaxis.label.get_fontsize() == 11
    assert ax.bbox.contains(*ax.get_legend().get_window_extent().min)


def key_colours(figure):
    """The colours of the lines beside each label of the legend."""
    found = {}
    for column in figure.legends[0].get_children()[0].get_children()[-1].get_children():
        for key, label in (entry.get_children() for entry in column.get_children()):
            found[label.get_text()] = {line.get_color() for line in key.findobj(Line2D)}
    return found


def test_keys_have_the_colours_of_their_lines():
    blue, orange = COLOURS[:2]
    one = al.figures.delta_p(al.Results(curves=curves(datasets=["x"], series=["knockout", "random"])))
    assert list(key_colours(one).values()) == [{blue}, {orange}, {GREY}, {GREY}]
    table = pd.concat([curves(datasets=["x", "y"], series=["knockout"]), curves(datasets=["y"], series=["hook"])])
    neutral = {label: {NEUTRAL} for label in (*PATHWAYS, "hook")}
    assert key_colours(al.figures.delta_p(al.Results(curves=table))) == {"x": {blue}, "y": {orange}, **neutral}
    assert list(key_colours(retention()()).values()) == [{blue, orange}]


def saved(figure, format):
    figure.savefig(file := BytesIO(), format=format)
    return file.getvalue()


def test_the_users_savefig_embeds_truetype_and_changes_no_setting():
    before, draw = dict(matplotlib.rcParams), transfer(["a", "b"])
    ours, theirs = draw(), draw(axes=Figure().subplots())
    for figure in (ours, pickle.loads(pickle.dumps(theirs))):  # noqa: S301
        pdf = saved(figure, "pdf")
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    postscript = saved(ours, "ps")
    assert b"/FontType 42" in postscript and b"/FontType 3" not in postscript
    assert dict(matplotlib.rcParams) == before
    assert b"/Type3" in saved(Figure().text(0, 0, "another figure").figure, "pdf")


def test_pdf_pages_keep_the_fonts_that_their_file_embeds():
    figure = transfer(["a", "b"])()
    with pytest.warns(al.AnchorLensWarning, match="PdfPages will embed Type 3"), PdfPages(BytesIO()) as pages:
        pages.savefig(figure)
    with matplotlib.rc_context({"pdf.fonttype": 42}), PdfPages(file := BytesIO()) as pages:
        pages.savefig(figure)
    assert b"/FontFile2" in file.getvalue()


def test_saved_files_have_the_width_whatever_the_users_settings(tmp_path):
    with matplotlib.rc_context({"savefig.bbox": "tight", "xtick.labelsize": 20}):
        al.figures.save(al.Results(curves=curves()), tmp_path, width="single")
    pdf = (tmp_path / "delta_p.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.3 * 72)
    assert b"/FontFile2" in pdf
    assert int.from_bytes((tmp_path / "delta_p.png").read_bytes()[16:20]) == 990


@pytest.mark.parametrize("kind", [lines, differences, detection, retention])
def test_on_a_screen_no_legend_lies_on_a_panel(kind):
    assert faults(kind()()) == []
