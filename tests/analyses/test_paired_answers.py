"""Two sets of answers side by side, and the names that figures show."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import anchor_lens as al
from benchmarks.calibration import simulated_answers
from tests.support.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def graded(*counts):
    grades = [al.Grade(grade) for grade, count in counts for _ in range(count)]
    rows = simulated_answers(np.ones(len(grades), dtype=bool), np.zeros(len(grades)))
    with_gold = (replace(row, question=replace(row.question, gold="a")) for row in rows)
    return al.Answers(
        tuple(
            replace(row, grade=grade, text=grade, cut_off=grade == "truncated")
            for row, grade in zip(with_gold, grades, strict=True)
        )
    )


def test_answers_are_paired_by_question_and_no_stopped_one_is_wrong():
    first = graded(("correct", 40), ("incorrect", 25))
    second = graded(("correct", 20), ("stopped", 10), ("truncated", 5), ("abstained", 15), ("empty", 5), ("correct", 5))
    found = al.analyses.compare(first, second[::-1], names=["plain", "steered"])
    table = found.to_frame().set_index("measure")
    assert table["n"].to_dict() == {"accuracy": 45, "idk_rate": 50, "broken": 50, "stopped": 60}
    assert table["first"].tolist() == pytest.approx([100 * 25 / 45, 0, 0, 0])
    assert table["second"].tolist() == pytest.approx([100 * 25 / 45, 30, 20, 100 / 6])
    assert (table["low"] < table["difference"]).all() and (table["difference"] < table["high"]).all()
    assert found.exclusions["count"].tolist() == [5, 15]
    assert "the answers of plain and steered differ on 40" in found.summary()


def test_saving_the_figures_of_a_result_that_has_none_says_so(tmp_path):
    found = al.analyses.compare(graded(("correct", 20)), graded(("incorrect", 20)))
    with pytest.warns(al.AnchorLensWarning, match="have no figure"):
        al.figures.save(found, tmp_path)


def test_what_cannot_be_compared_is_refused(result):
    with pytest.raises(al.AnchorLensError, match="share 5 questions"):
        al.analyses.compare(graded(("correct", 5)), graded(("correct", 30)))
    with pytest.raises(al.AnchorLensError, match="or two sets of answers"):
        al.analyses.compare(result, result.examples)


def legend_of(figure):
    return [text.get_text() for legend in figure.legends for text in legend.get_texts()]


def test_a_named_hook_goes_by_its_name(lens, result):
    hook = al.hooks.zero_ablate("subject")
    found = al.analyses.hook_effects(lens, result, hook.named("Muted"))
    assert set(found.effects["condition"]) == {"Muted"}
    assert "subject" in found.conditions["arguments"].item()
    assert "Muted" in legend_of(al.figures.delta_p([result, found]))
    assert hook.label is None
    for name in ("knockout", " "):
        with pytest.raises(al.AnchorLensError, match="name"):
            hook.named(name)


def test_two_probes_on_one_dataset_are_drawn_and_saved_under_their_names(lens, result, tmp_path):
    first, second = result.named("Logistic"), result.named("Again")
    assert {"Logistic", "Again"} <= set(legend_of(al.figures.delta_p([first, second])))
    assert set(al.analyses.answer_only(lens, second).curves["dataset"]) == {"Again"}
    assert result.examples.dataset == "places" == result.curves["dataset"].iloc[0]

    assert "Logistic against Again" in al.analyses.compare(first, second).summary()
    first.save(tmp_path, also=second, activations=False)
    run = al.load_run(tmp_path)
    assert run.pathways(dataset="Again").clean == pytest.approx(result.clean, abs=1e-5)
    assert set(run.named("Run").overview["dataset"]) == {"Run, Logistic", "Run, Again"}


class Autoencoder:
    """As in SAELens, `decode` uses up the norm that `encode` has kept."""

    def __init__(self, width):
        chance = torch.Generator().manual_seed(0)
        self.encoder, self.decoder = (
            torch.randn(width, 50, generator=chance),
            torch.randn(50, width, generator=chance) / 9,
        )

    def encode(self, x):
        self.norm = x.norm(dim=-1, keepdim=True)
        return (x / self.norm @ self.encoder.to(x.device)).relu()

    def decode(self, features):
        return features @ self.decoder.to(features.device) * vars(self).pop("norm")


def test_removing_a_feature_keeps_the_reconstruction_error(lens, oracle, answers):
    sae = Autoencoder(lens.d_model)
    with_control = runpy.run_path(str(Path(__file__).parents[2] / "hooks/sae_feature.py"))["with_control"]
    removed, control = with_control(lens, answers, sae, feature=7, layer=1)

    def edit_of(answer):
        def edit(site, layer, x):
            if (site, layer) == ("resid_post", 1):
                part = x[len(answer.spans["prompt"]) - 1 :]
                part -= (part @ sae.encoder[:, 7, None]).relu() * sae.decoder[7]

        return edit

    ours = lens.read(answers, hooks=[removed])
    assert_close(ours, oracle.read(answers, "resid_post", edit_of))
    assert not torch.allclose(ours, lens.read(answers), atol=1e-3)

    activity = sae.encode(torch.cat(lens.stream(answers, at="generating", layers=1))[:, 0]).mean(dim=0)
    distances = (activity - activity[7]).abs()
    assert 0 < (distances < distances[control.arguments["feature"]]).sum() <= 5
    assert removed.label == "Feature 7 removed" and control.label.startswith("Control: feature")
