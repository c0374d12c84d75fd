"""Detectors on a model: the costly methods against plain passes, saving, refusing and the commands."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.metrics import roc_auc_score

import anchor_lens as al
from anchor_lens.detection import rivals
from anchor_lens.detection.reweighting import Reweighter, Start
from anchor_lens.hooks import reweight_attention
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.results.settings import COSTLY, MeasureSettings
from tests.support.tiny import answered_questions, answered_rows

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
SHORT = replace(al.Prompt.few_shot(), max_new_tokens=2)


@pytest.fixture(scope="module")
def found(zoo):
    answers = zoo.answers("llama", 120)
    parts = [answers[:70], replace(answers[60:], dataset="more")]
    return al.analyses.detection(zoo.lens("llama"), parts, prompt=SHORT, costly="all", splits=2, probe_c=1.0)


@pytest.mark.wide
def test_the_table_follows_from_the_scores(found):
    table = found.detection[found.detection["dataset"] == "places"].set_index("method")
    scores = found.detection_scores.query("dataset == 'places'")
    assert table["splits"].to_dict() == {m: 1 if m in COSTLY else 2 for m in table.index}

    def auc(method, split):
        folds = [f for _, f in scores.query("method == @method and split == @split").groupby("fold")]
        pairs = [f["correct"].sum() * (~f["correct"]).sum() for f in folds]
        return np.average([roc_auc_score(f["correct"], f["score"]) for f in folds], weights=pairs)

    assert table["auc"]["combined"] == pytest.approx((auc("combined", 0) + auc("combined", 1)) / 2)
    assert table["difference"]["reweighting"] == pytest.approx(auc("reweighting", 0) - auc("probe", 0))
    assert table.loc["probe", ["difference_low", "difference_high"]].tolist() == [0, 0]
    assert found.detection_checks.query("check in ('alpha_q', 'alpha_a')")["high"].max() > 0


@pytest.mark.wide
def test_transfer_leaves_out_shared_questions(found, lens, zoo):
    row = found.transfer.query("dataset == 'more' and trained_on == 'places' and method == 'combined'").iloc[0]
    seen = {a.question.subject for a in zoo.answers("llama", 120)[:70]}
    fresh = [a for a in zoo.answers("llama", 120)[60:] if a.question.subject not in seen]
    assert row["shared"] >= 10 and row["n"] == len(fresh)
    scored = found.detectors["places"].score(lens, fresh)
    assert row["auc"] == pytest.approx(roc_auc_score([a.grade == "correct" for a in fresh], scored["probability"]))


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_reweighting_matches_the_hook_and_finite_differences(family, zoo):
    lens, answers, chance = zoo.lens(family), zoo.answers(family), np.random.default_rng(0)
    rows, gates = np.arange(len(answers)), chance.random(len(answers))
    probe = Probe(chance.normal(size=33) / 10)
    start = Start(2, rows >= 0, rows % 2 == 0, gates, probe, np.zeros(32), np.ones(32), ProbeSettings(probe_c=1.0))
    trainer, workspace = Reweighter(start, answers, MeasureSettings()), lens.runner.workspace()

    def loss(*alphas):
        trainer.alphas.data = torch.tensor(alphas, dtype=torch.float64)
        return trainer.loss(workspace, rows)

    for _ in range(2):  # the second pass reuses the first one's keys, and must not meet its graph
        (gradient,) = torch.autograd.grad(loss(0.8, 0.3), trainer.alphas)
    hook = reweight_attention(factor=1 + 0.8 * gates[1] - 0.3 * (1 - gates[1]), queries="answer")
    expected = lens.read(answers[1:2], "mlp_out", layers=2, hooks=[hook])[0, 0]
    torch.testing.assert_close(trainer.activations(workspace, rows)[1].detach(), expected, rtol=1e-4, atol=1e-4)
    slopes = [(loss(0.8 + q, 0.3 + a) - loss(0.8 - q, 0.3 - a)).item() / 0.02 for q, a in ((0.01, 0), (0, 0.01))]
    assert gradient.tolist() == pytest.approx(slopes, rel=0.02, abs=2e-5) and gradient.abs().min() > 2e-4
    trainer.step(workspace, rows)
    assert all(weight.grad is None for weight in lens.model.parameters())


def test_logits_and_p_true_match_plain_transformers(zoo, lens, answers):
    plain, answer = transformers.AutoModelForCausalLM.from_pretrained(zoo.folder("llama")), answers[0]

    def scores(ids, count, of=lambda logits: logits):
        return of(plain(torch.tensor([ids])).logits[0].detach())[range(-count - 1, -1), ids[-count:]]

    assert answer.logits == pytest.approx(scores(list(answer.ids), len(answer.logits)).tolist(), abs=1e-4)
    text = rivals._VERDICT_PROMPT.format(question=f"{answer.question.text}\nA: {answer.text}")
    totals = []
    for word in (" true", " false"):
        ids, asked = zoo.tokenizer([text + word, text]).input_ids
        totals.append(scores(ids, len(ids) - len(asked), lambda logits: logits.log_softmax(-1)).sum())
    assert rivals.p_true(lens, answers, SHORT, 0)[0][0] == pytest.approx(
        torch.stack(totals).softmax(0)[0].item(), rel=1e-3
    )


def test_agreement_counts_samples_that_say_the_same(lens, answers, monkeypatch):
    own = answers[1].text
    monkeypatch.setattr(rivals, "replies", lambda *_: [[own, f"It is {own}.", "Gondor", None, ""]])
    assert rivals.agreement(lens, answers[1:2], SHORT, 0)[0].tolist() == [2 / 5]


def test_semantic_entropy_counts_meanings_and_not_wordings(lens):
    texts = ["Lima", "lima.", "It is Lima.", "Cusco", "I don't know", "I have no idea"]
    samples = lens.answer([al.Question("What is the capital of Peru?", prediction=text) for text in texts])
    assert rivals.semantic_entropy(samples) == pytest.approx(-sum(n / 6 * np.log(n / 6) for n in (3, 1, 2)))


def test_eigenscore_is_the_published_determinant_of_the_samples_states(lens, oracle, answers, monkeypatch):
    seen = []
    monkeypatch.setattr(rivals, "semantic_entropy", lambda samples: seen.append(samples) or 0.0)
    for found, samples in zip(rivals.spread(lens, answers[:2], SHORT, 0)[1], seen, strict=True):
        states = torch.stack([oracle.run(sample.ids)["resid_post"][1, -1] for sample in samples], dim=1).double()
        covariance = states.T @ (torch.eye(32) - 1 / 32).double() @ states
        assert -found == pytest.approx(torch.logdet(covariance + 1e-3 * torch.eye(10)).item() / 10, abs=1e-3)
        assert len({sample.ids for sample in samples}) > 5


@pytest.mark.parametrize("epochs", [1, 60])
@pytest.mark.wide
def test_reweighting_goes_on_until_it_settles_or_says_that_it_has_not(lens, zoo, monkeypatch, epochs):
    monkeypatch.setattr(Reweighter, "loss", lambda self, *_: (self.alphas - torch.tensor([1.5, 0.4])).square().sum())
    monkeypatch.setattr("anchor_lens.detection.reweighting.MAX_EPOCHS", epochs)
    monkeypatch.setattr("anchor_lens.detection.reweighting.BATCH", 20)
    found = al.analyses.detection(lens, zoo.answers("llama", 120)[:70], costly="reweighting", splits=1, probe_c=1.0)
    alphas = found.detection_checks.query("check in ('alpha_q', 'alpha_a')")["value"].tolist()
    assert ("had not converged" in found.summary()) == (epochs == 1) == (alphas != pytest.approx([1.5, 0.4], abs=0.1))


@pytest.mark.wide
def test_a_detector_in_a_new_process_gives_the_same_scores(found, lens, tmp_path):
    detector, rows = found.detectors["places"], answered_rows(130)[-8:]
    detector.save(tmp_path / "detector")
    pd.DataFrame(rows).drop(columns="answers").to_csv(tmp_path / "new.csv", index=False)
    flags = ["--model", lens.name, "--data", "new.csv", "--error-rate", "0.4", "--out", "scores.parquet"]
    command = [sys.executable, "-m", "anchor_lens", "score", "detector", *flags]
    subprocess.run(command, cwd=tmp_path, check=True)
    here = detector.score(lens, al.load_questions(rows), error_rate=0.4)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), here, atol=1e-5)
    assert here["probability"].nunique() == 8
    assert here["abstain"].tolist() == (here["probability"] < detector.threshold(0.4)).tolist()


@pytest.mark.wide
def test_tables_and_text_files_are_scored_row_by_row(found, lens, tmp_path):
    frame = pd.DataFrame({"id": ["a", "b"], "question": "Where is Oslo?", "prediction": "Norway"})
    assert found.detectors["places"].score(lens, frame)["id"].tolist() == ["a", "b"]
    (tmp_path / "new.txt").write_text("Where is Oslo?\n\nWhere, then, is Bern?\n")
    assert found.detectors["places"].score(lens, tmp_path / "new.txt")["id"].tolist() == ["1", "3"]
    with pytest.raises(al.AnchorLensError, match="pass a Path"):
        found.detectors["places"].score(lens, "new.csv")


@pytest.mark.wide
def test_what_cannot_be_scored_says_why(found, lens):
    asked = [al.Question("Where is Oslo?", prediction=text) for text in ("I don't know", "Norway")]
    table = found.detectors["places"].score(lens, [*asked, "Where is Bern?", "far " * 300], error_rate=0.9)
    assert table["reason"].fillna("").tolist() == [
        "graded abstained",
        "",
        "graded truncated",
        "longer than the model's context",
    ]
    assert table["probability"].notna().tolist() == [False, True, False, False]
    assert table["abstain"].tolist() == [True, False, True, True]


@pytest.mark.wide
def test_another_model_prompt_or_site_is_refused(found, lens, zoo, tmp_path):
    detector = found.detectors["places"]
    with pytest.raises(al.AnchorLensError, match="another model"):
        detector.score(zoo.lens("neox"), "Where is Oslo?")
    other = lens.answer(answered_questions(40), prompt="{question} Answer:")
    with pytest.raises(al.AnchorLensError, match="another prompt"):
        detector.score(lens, other)
    with pytest.raises(al.AnchorLensError, match="another prompt"):
        al.analyses.detection(lens, other, prompt="few-shot")
    with pytest.raises(al.AnchorLensError, match="found its spans with"):
        detector.score(lens, "Where is Oslo?", extractors=al.Extractors(answer=lambda question, answer: answer))
    moved = replace(detector._origin, signature=replace(detector._origin.signature, site="attn_out"))
    with pytest.raises(al.AnchorLensError, match="site"):
        replace(detector, _origin=moved).score(lens, "Where is Oslo?")

    detector.save(tmp_path / "d")
    (path := tmp_path / "d/detector.json").write_text(json.dumps(json.loads(path.read_text()) | {"site": "attn_out"}))
    with pytest.raises(al.AnchorLensError, match="was edited"):
        al.Detector.load(tmp_path / "d")
    with pytest.raises(al.AnchorLensError, match="other files"):
        detector.save(tmp_path)


@pytest.mark.wide
def test_the_per_example_rows_are_the_held_out_scores(found):
    rows = found.to_frame().query("method == 'combined' and split == 0")
    assert rows.groupby("dataset").size().to_dict() == found.overview.set_index("dataset")["analysed"].to_dict()


@pytest.mark.wide
def test_the_tables_keep_names_as_text(found, tmp_path):
    name = "=a_b|<i>$5%"
    tables = {
        t: getattr(found, t).replace("more", name)
        for t in ("detection", "detection_coverage", "transfer", "detection_checks")
    }
    al.figures.save(al.Results(**tables), tmp_path)
    assert f"'{name}" in set(pd.read_csv(tmp_path / "detection.csv")["dataset"])
    assert r"=a\_b\|\<i\>\$5%" in (tmp_path / "detection.md").read_text()
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\$5\%" in (tmp_path / "detection.tex").read_text()
    assert (tmp_path / "transfer.pdf").exists()
