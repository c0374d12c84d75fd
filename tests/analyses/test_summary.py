"""The summary's opening table, and sentences that give the numbers of the tables and the layers of the figures."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.results.charts import Chart, chart_rows
from anchor_lens.results.tables import combine, results_for
from tests.support.invented import STORED

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def test_it_opens_with_every_run_and_its_verdicts():
    run = al.load_run(STORED / "2/run")
    absent = run.claims.assign(supported=False, p_value=0.5, at_most=0.001, questions_needed=np.nan)
    absent = absent[absent["claim"] != "groups"]
    header, *rows = combine([run, replace(run, claims=absent).named("popqa")]).summary().splitlines()[:3]
    assert header.split()[:3] == ["Model", "Dataset", "Size"]
    assert [re.split(r"  +", row) for row in rows] == [
        ["SmolLM2-135M-Instruct", "geography", "60 answers", "19-20", "Yes", *["Too few to tell"] * 3],
        ["SmolLM2-135M-Instruct", "PopQA", "60 answers", "19-20", "No", "No", "-", "No"],
    ]


@pytest.mark.parametrize("version", ["1", "2"])
def test_an_earlier_run_names_the_tokens_that_it_cut(version):
    summary = al.load_run(STORED / version / "run").summary()
    assert "cutting the question's key words flips 16.7% of the verdicts" in summary and "chosen tokens" not in summary


def test_another_cut_is_named(zoo):
    result = al.analyses.pathways(
        zoo.lens("llama"), zoo.answers("llama", 40), keys="subject", layers=1, refusal_prompt=None
    )
    assert "Does cutting the question's subject remove information about truth" in result.summary()


def with_gap(measure, raw, adjusted):
    gaps = pd.DataFrame({"among": ["all", "predicted correct"], "gap": [raw, adjusted], "p_value": [np.nan, 0.02]})
    gaps = gaps.assign(experiment="mine", measure=measure, layer=22, low=gaps["gap"] - 1, high=gaps["gap"] + 0.5)
    return results_for("model", "set", {"gaps": gaps, "conditions": pd.DataFrame({"experiment": ["mine"]})}).summary()


def test_a_gap_has_its_quantity_its_unit_and_its_direction():
    summary = with_gap("idk_probability", -4.29, 3.0)
    assert 'At layer 22, the probability of "I don\'t know" is 4.3 points [3.8, 5.3] lower for Q-Anchored' in summary
    assert "calls right, at the same confidence and relation, it is 3.0 points [2.0, 3.5] higher" in summary
    assert "popularity is 10.00 times [1.00, 31.62] as high for Q-Anchored answers as" in with_gap(
        "log_popularity", 1.0, 0.0
    )


def test_a_sweep_names_the_layer_on_its_figures_axis_and_not_the_probes():
    summary = with_gap("delta_p, layer 9, head 3", -4.0, -3.0)
    assert "At layer 9, head 3, ΔP" in summary and "22" not in summary


def test_an_experiment_quotes_the_point_of_its_figure_that_lies_furthest_from_its_control(lens, result):
    found = al.analyses.head_knockout(lens, result, layers="all", probe_layer=1, limit=30)
    points = found.curves.pivot(index=["patched_layer", "head"], columns="series", values="value")
    layer, head = (points["knockout"] - points["random"]).abs().idxmax()
    value, control = points.loc[(layer, head), ["knockout", "random"]]
    assert f"in head {head:.0f} of layer {layer:.0f} alone" in found.summary()
    assert (
        f"by {value:+z.1f} points for 30 answers, and cutting other tokens there by {control:+z.1f}" in found.summary()
    )


def test_an_effect_whose_bound_is_large_is_not_called_absent():
    run = al.load_run(STORED / "2/run")
    claims = run.claims.query("claim == 'tokens'").assign(supported=False, at_most=30.0, questions_needed=np.nan)
    assert replace(run, claims=claims).summary().splitlines()[1].endswith("Too few to tell")


def test_the_fourth_claim_gives_its_mean_and_the_values_at_the_layer_that_it_names():
    run = al.load_run(STORED / "2/run")
    aucs = run.curves.query("measure == 'information'").set_index(["series", "layer"])["value"]
    assert (
        f"over the 2 layers, a probe that is fitted after the cut has an AUC of {aucs['knockout'].mean():.3f}"
        in run.summary()
    )
    at_layer = f"{aucs['knockout', 19]:.3f} after the cut and {aucs['random', 19]:.3f} after a random one."
    assert f"At layer 19 alone, the probe of truth has {at_layer}" in run.summary()


def test_the_fourth_claim_is_one_test_and_so_names_no_layers_as_supported():
    run = al.load_run(STORED / "2/run")
    claims = run.claims.query("claim == 'information'").assign(p_value=0.01, supported=[True, False])
    summary = replace(run, claims=claims).summary()
    assert "Yes, supported on average over the layers." in summary and "supported at layer" not in summary


@pytest.mark.parametrize("series", ["accuracy", "entropy, layer 3"])
def test_a_users_names_do_not_get_our_meanings(series):
    gaps = pd.DataFrame(
        {"among": ["all", "predicted correct"], "gap": 0.02, "low": 0.01, "high": 0.03, "p_value": [np.nan, 0.02]}
    )
    tables = {
        "gaps": gaps.assign(experiment="head_knockout", measure=series, layer=13),
        "curves": pd.DataFrame({"series": ["knockout", "random"]}).assign(measure="head_knockout", value=1.0, layer=13),
        "conditions": pd.DataFrame({"experiment": ["head_knockout"], "source_hash": "digest"}),
        "charts": chart_rows({"head_knockout": Chart("Share")}),
    }
    assert (
        f'At layer 13, "Share" for {series} is 0.02 [0.01, 0.03] higher'
        in results_for("model", "set", tables).summary()
    )


def gaps_of_an_experiment(**columns):
    gaps = pd.DataFrame(columns).assign(experiment="logit_lens", measure="logit_lens", among="predicted correct")
    gaps = pd.concat([gaps.assign(among="all", p_value=np.nan, n_q_anchored=196, n_a_anchored=196), gaps])
    tables = {"gaps": gaps.assign(low=np.nan, high=np.nan), "conditions": pd.DataFrame({"experiment": ["logit_lens"]})}
    return results_for("model", "set", tables).summary()


def test_an_experiment_quotes_its_largest_significant_gap():
    summary = gaps_of_an_experiment(layer=[1, 2, 3], gap=[0.001, -7.0, 30.0], p_value=[0.001, 0.04, 0.6])
    assert "At layer 2, the probability of the answer's first token is 7.0 points lower" in summary
    assert "Larger adjusted gaps" in summary
    assert "Larger adjusted gaps" not in gaps_of_an_experiment(layer=[1, 2], gap=[0.001, -7.0], p_value=0.01)


@pytest.mark.parametrize(
    ("n", "reason"),
    [(19, "neither verdict of the probe has 20 answers of each pathway"), (20, "at the same confidence and relation")],
)
def test_an_untested_gap_between_two_large_groups_has_its_true_reason(n, reason):
    assert reason in gaps_of_an_experiment(layer=[1], gap=np.nan, p_value=np.nan, n_q_anchored=190, n_a_anchored=n)


def test_large_groups_at_a_layer_that_does_not_beat_chance_do_not_hide_a_shortage_at_the_others():
    run = al.load_run(STORED / "2/run")
    claims = run.claims.query("claim == 'groups'").assign(beats_chance=[False, True])
    sizes = np.where(run.gaps["layer"] == 19, 100, 5)
    summary = replace(run, claims=claims, gaps=run.gaps.assign(n_q_anchored=sizes, n_a_anchored=sizes)).summary()
    assert "neither verdict of the probe has 20 answers of each pathway where the probe beats chance" in summary
