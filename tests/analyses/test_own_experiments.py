"""A user's experiment, the comparison of two analyses, and charts that travel with their results."""

import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import anchor_lens as al
from tests.support.oracle import auc_within_folds

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


@al.experiment(label="Length in $", caption="How long <b>it</b> is.")
def stream_length(lens, result):
    return lens.read(result.examples, "resid_post").norm(dim=-1)


def returning(values, name="mine"):
    def function(lens, result):
        return values

    function.__name__ = name
    return al.experiment(label="Mine")(function)


@pytest.mark.wide
def test_a_few_lines_get_curves_gaps_a_figure_and_a_summary(zoo, lens, tmp_path):
    result = al.analyses.pathways(lens, zoo.answers("llama", 120), refusal_prompt=None, at="answer", keys="prompt")
    found, lengths = stream_length(lens, result), lens.read(result.examples, "resid_post").norm(dim=-1).numpy()
    sizes = result.q_anchored.sum(axis=0)
    layer = int(np.minimum(sizes, len(lengths) - sizes).argmax())
    means = [lengths[members, layer].mean() for members in (result.q_anchored[:, layer], ~result.q_anchored[:, layer])]
    points = found.curves.query("series == 'knockout' and layer == @layer")
    assert points["value"].tolist() == pytest.approx(means, rel=1e-5)
    assert (points["low"] < points["value"]).all()
    assert found.gaps.query("layer == @layer and among == 'all'")["gap"].item() == pytest.approx(
        means[0] - means[1], abs=1e-4
    )
    assert set(found.curves["series"]) == {"knockout", "permuted"}
    assert "stream_length: " in found.summary()
    al.figures.save(found, tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {f"stream_length.{kind}" for kind in ("png", "pdf", "csv")}
    assert al.figures.chart(found, "stream_length").axes[0].get_ylabel() == r"Length in \$"

    result.save(tmp_path / "mine", also=found)
    page = al.write_report(tmp_path / "mine").read_text()
    assert "How long &lt;b&gt;it&lt;/b&gt; is." in page and "<li>stream_length: " in page


def test_the_layer_axis_is_all_layers_or_the_probed_ones(zoo, lens):
    result = al.analyses.pathways(lens, zoo.answers("llama", 60), layers=[0, 2], refusal_prompt=None)
    values = np.arange(len(result.examples) * 3.0).reshape(-1, 3)
    for given in (values, values[:, [0, 2]]):
        assert returning(given)(lens, result).effects["value"].tolist() == values[:, [0, 2]].ravel().tolist()
    assert (
        returning(values[:, 0].tolist())(lens, result).effects["value"].tolist() == values[:, [0, 0]].ravel().tolist()
    )


def test_missing_values_are_counted_and_several_series_drawn(lens, result):
    values = np.ones(len(result.examples))
    values[:3] = np.nan, np.inf, np.nan
    found = returning({"real": values, "control": 2 * np.ones(len(values))})(lens, result)
    assert found.exclusions["count"].tolist() == [3]
    assert found.curves.dropna(subset="value").groupby("series")["value"].mean().to_dict() == {"control": 2, "real": 1}


def test_what_cannot_be_an_experiment_is_explained(lens, result):
    count = len(result.examples)
    for values, message in (
        (np.ones(5), f"each of the {count}"),
        (np.ones((count, 7)), "layer axis"),
        (None, "shaped"),
        ("a", "gives numbers"),
    ):
        with pytest.raises(al.AnchorLensError, match=message):
            returning(values)(lens, result)
    for name, message in (("accuracy", "belongs to a built-in"), ("<lambda>", "cannot name")):
        with pytest.raises(al.AnchorLensError, match=message):
            returning(0, name)
    with pytest.raises(al.AnchorLensError, match=r"run\.pathways"):
        stream_length(lens, al.Results())


@pytest.mark.parametrize("name", ["answer_only", "window_knockout"])
def test_a_copy_of_a_built_in_gives_its_tables(lens, result, name):
    built_in = getattr(al.analyses, name)
    copy = runpy.run_path(sys.modules[built_in.__module__].__file__)[name]
    pd.testing.assert_frame_equal(copy(lens, result).curves, built_in(lens, result).curves)


@pytest.mark.slow
def test_a_new_built_in_experiment_is_one_file(tmp_path):
    package = shutil.copytree(Path(al.__file__).parent, tmp_path / "anchor_lens")
    source = (
        "from anchor_lens import experiment\n@experiment(label='x')\ndef depth(lens, result): return result.clean\n"
    )
    (package / "analyses/depth.py").write_text(source)
    code = "from anchor_lens.analyses import built_in, depth; assert built_in.built_in_experiments()['depth'] is depth"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.wide
def test_compare_pairs_shared_questions_by_depth(zoo, lens, result, tmp_path):
    renamed = [
        replace(a, question=replace(a.question, id=f"other {a.question.id}")) for a in zoo.answers("gpt2", 120)[:19:-1]
    ]
    other = al.analyses.pathways(zoo.lens("gpt2"), renamed, layers=[2], refusal_prompt=None)
    found = al.analyses.compare(result, other)
    first, second = (
        al.analyses.pathways(zoo.lens(family), zoo.answers(family, 120)[20:], layers=[2], refusal_prompt=None)
        for family in ("llama", "gpt2")
    )
    value = found.curves.set_index(["measure", "series"])["value"]
    aucs = [auc_within_folds(side.correct, side.clean[:, 0], side.answers["fold"]) for side in (first, second)]
    assert value["compared_auc", "difference"] == pytest.approx(aucs[1] - aucs[0], abs=1e-3)
    kappa = cohen_kappa_score(first.q_anchored[:, 0], second.q_anchored[:, 0])
    enough = min(first.q_anchored.sum(), (~first.q_anchored).sum()) >= 20
    assert value["compared_split", "agreement"] == pytest.approx(kappa if enough else np.nan, nan_ok=True)
    assert set(found.curves["depth"]) == {1.0}
    assert "20 (analysed in llama alone)" in found.summary()
    same = al.analyses.compare(result, result).curves.query("series == 'difference'")
    assert not same["value"].any()
    al.figures.save(found, tmp_path)
    assert len(list(tmp_path.glob("compared_*.png"))) == 3


def test_save_draws_a_measure_that_nobody_described(result, tmp_path):
    curves = result.curves.query("measure == 'accuracy'")
    al.figures.save(al.Results(curves=curves.assign(measure="mine")), tmp_path)
    assert (tmp_path / "mine.png").exists()
    with pytest.warns(al.AnchorLensWarning, match="nothing for the figure saliency"):
        al.figures.save(result, tmp_path, only="saliency")
    with pytest.raises(al.AnchorLensError, match="cannot name a measure"):
        al.figures.save(al.Results(curves=curves.assign(measure="../mine")), tmp_path)


def test_a_figure_that_fails_leaves_the_earlier_one(result, tmp_path, monkeypatch):
    (tmp_path / "delta_p.png").write_text("earlier")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        al.figures.save(result, tmp_path, only=["delta_p"])
    assert (tmp_path / "delta_p.png").read_text() == "earlier"


def test_a_hook_and_an_experiment_without_a_module_work(lens, result):
    """So are functions that a script defines through `exec`."""

    def halve(x, ctx):
        return x * (1 - ctx.mask("subject")[..., None] / 2)

    def length(lens, result):
        return lens.read(result.examples, "resid_post", hooks=[halved]).norm(dim=-1)

    halve.__module__ = length.__module__ = None
    halved = al.hook(site="resid_post", touches="subject")(halve)()
    assert al.experiment(label="Length")(length)(lens, result).curves["value"].notna().any()
