"""Each further experiment's rows against the oracle."""

from pathlib import Path

import numpy as np
import pytest
import torch

import anchor_lens as al
from anchor_lens.analyses.saliency import probe_attribution
from anchor_lens.analyses.token_patching import _swap_other_tokens
from anchor_lens.usercode import UserFiles
from tests.support import tiny
from tests.support.oracle import cutting

LAYER = 2
# The hook for an autoencoder needs one, and has a test of its own.
EXAMPLE_HOOKS = sorted(
    path for path in (Path(__file__).parents[2] / "hooks").glob("*.py") if path.stem != "sae_feature"
)


class Replay:
    """One row of an experiment's effects, and its probe applied to the oracle's activations."""

    def __init__(self, result, oracle, effects, chosen):
        self.row = effects.query(chosen).iloc[0]
        self.probes, self.oracle = result.probes, oracle
        self.index = [answer.question.id for answer in result.examples].index(self.row["id"])
        self.answer = result.examples[self.index]

    def logit(self, answer=None, edit=None):
        fold, layer = self.probes.fold(self.answer), int(self.row["layer"])
        weights, intercepts = self.probes.coefficients(layer)
        activation = self.oracle.read([answer or self.answer], "mlp_out", lambda _: edit)[0, layer].numpy()
        return activation @ weights[fold].numpy() + float(intercepts[fold])

    def check(self, answer=None, edit=None):
        assert abs(self.row["logit_change"]) > 1e-4
        assert self.row["logit_clean"] + self.row["logit_change"] == pytest.approx(self.logit(answer, edit), abs=2e-5)


def test_token_patching(lens, oracle, result):
    effects = al.analyses.token_patching(lens, result).effects
    replay = Replay(result, oracle, effects, "condition == 'token_patching' and layer == 2")
    donor = al.hooks.choose_donors(result.examples)[replay.index]
    replay.check(al.hooks.patch_tokens([replay.answer], [donor])[0])
    assert (effects["p_clean"] > 0.5).all()
    assert set(result.answers.set_index("id").loc[effects["id"], "grade"]) == {"correct"}
    real, control = (set(zip(rows["id"], rows["layer"], strict=True)) for _, rows in effects.groupby("condition"))
    assert real == control
    assert (effects.query("condition == 'token_patching_random'")["logit_change"] != 0).all()

    replay = Replay(result, oracle, effects, "condition == 'token_patching_random' and layer == 2")
    donor = al.hooks.choose_donors(result.examples)[replay.index]
    swapped = _swap_other_tokens(lens, result, replay.answer, donor)
    changed = np.flatnonzero(np.array(swapped.ids) != np.array(replay.answer.ids))
    assert changed.tolist() == list(replay.answer.spans["random_0"])
    replay.check(swapped)


def test_answer_only_keeps_the_template(lens, oracle, result):
    replay = Replay(result, oracle, al.analyses.answer_only(lens, result).effects, "condition == 'answer_only'")
    answer, removed = replay.answer, replay.answer.spans["question"]
    ids = answer.ids[: removed[0]] + answer.ids[removed[-1] + 1 :]
    assert "Q:\nA: " in lens.tokenizer.decode(ids)
    spans = {"exact_answer": type(removed)(at - len(removed) for at in answer.spans["exact_answer"])}
    replay.check(al.Answer(answer.question, ids, spans, answer.text, answer.grade))


def test_activation_patching(lens, oracle, result):
    found = al.analyses.activation_patching(lens, result, probe_layer=LAYER, limit=30)
    replay = Replay(result, oracle, found.effects, "condition == 'patch_between' and patched_layer == 1")
    answer, donor = replay.answer, al.hooks.swap_questions(result.examples)[replay.index]
    keys, exact = answer.spans["exact_question"], answer.spans["exact_answer"]
    between = [at for at in range(keys[0], exact[0]) if at not in keys]

    def edit(site, layer, x):
        if (site, layer) == ("resid_pre", 1):
            x[between] = donated[between]

    def logprob(edit):
        logprobs = oracle.run(answer.ids, edit)["logits"].log_softmax(dim=-1)
        return float(sum(logprobs[at - 1, answer.ids[at]] for at in exact))

    donated = oracle.run(donor.ids)["resid_pre"][1]
    replay.check(edit=edit)
    assert replay.row["logprob_change"] == pytest.approx(logprob(edit) - logprob(None), abs=1e-3)
    # At the embeddings, the question carries the whole effect, for any readout.
    start = found.curves.query("patched_layer == 0")
    np.testing.assert_allclose(start["value"], 100 * start["series"].str.startswith("question"), atol=0.1)


def test_window_and_head_knockouts(lens, oracle, result):
    windows = al.analyses.window_knockout(lens, result, width=3, probe_layer=LAYER, limit=25)
    replay = Replay(result, oracle, windows.effects, "condition == 'window_knockout' and patched_layer == 0")
    replay.check(edit=cutting(replay.answer.spans["exact_question"], "zero", layers=[0, 1]))
    heads = al.analyses.head_knockout(lens, result, probe_layer=LAYER, limit=25)
    chosen = "condition == 'head_knockout_random' and patched_layer == 1 and head == 3"
    replay = Replay(result, oracle, heads.effects, chosen)
    replay.check(edit=cutting(replay.answer.spans["random_0"], "zero", layers=[1], heads=[3]))
    assert heads.effects["id"].nunique() == 25
    assert heads.exclusions["count"].sum() == len(result.examples) - 25


def test_heads_are_reported_on_other_examples_than_chose_their_layers(lens, result, monkeypatch):
    swept = []
    sweep = al.analyses.PathwayResult.sweep

    def recording(self, lens, examples, interventions):
        swept.append(list(examples))
        return sweep(self, lens, examples, interventions)

    monkeypatch.setattr(al.analyses.PathwayResult, "sweep", recording)
    heads = al.analyses.head_knockout(lens, result, probe_layer=0, limit=None)
    choosing, reporting, _ = swept
    assert {answer.id for answer in reporting} == set(heads.effects["id"])
    assert {a.question.subject for a in choosing}.isdisjoint(a.question.subject for a in reporting)
    assert heads.exclusions.set_index("reason")["count"]["set aside to choose on"] == len(choosing) > 20
    assert "set aside" not in al.analyses.head_knockout(lens, result, layers=0, probe_layer=0, limit=5).summary()


def test_saliency_agrees_with_finite_differences(lens, oracle, result):
    replay = Replay(
        result, oracle, al.analyses.saliency(lens, result, probe_layer=LAYER, limit=3).effects, "layer == 2"
    )
    attribution = probe_attribution(lens, result.at_layer(LAYER), answer := replay.answer)
    keys, queries = list(answer.spans["exact_question"]), list(answer.spans["exact_answer"])
    flow = attribution[:, :, queries][..., keys]
    assert replay.row["saliency_to_answer"] == pytest.approx(float(flow.abs().mean()), rel=1e-4)

    def loss(layer, head, query, key, factor):
        def edit(site, at, x):
            if (site, at) == ("pattern", layer):
                x[head, query, key] *= factor

        return np.logaddexp(0, (-1 if answer.grade == "correct" else 1) * replay.logit(edit=edit))

    for layer in range(LAYER + 1):
        head, query, key = np.unravel_index(int(flow[layer].abs().argmax()), flow[layer].shape)
        edge = (layer, head, queries[query], keys[key])
        assert float(attribution[edge]) == pytest.approx((loss(*edge, 1.05) - loss(*edge, 0.95)) / 0.1, rel=0.02)
    assert all(weight.grad is None for weight in lens.model.original_model.parameters())


def test_logit_lens(lens, oracle, result):
    replay = Replay(result, oracle, al.analyses.logit_lens(lens, result).effects, "layer == 1")
    first = replay.answer.spans["exact_answer"][0]
    stream = oracle.run(replay.answer.ids)["resid_post"][1, first - 1]
    expected = oracle.model.lm_head(oracle.model.model.norm(stream)).softmax(dim=0)[replay.answer.ids[first]]
    assert replay.row["answer_probability"] == pytest.approx(expected.item(), rel=1e-3)


def test_a_custom_hook_that_cuts_attention_reproduces_the_knockout(lens, result):
    @al.hook(site="pattern")
    def own_knockout(x, ctx, keys="exact_question"):
        later = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).tril(-1)
        return x.masked_fill(later & ctx.key_mask(keys)[:, None, None], 0)

    found = al.analyses.hook_effects(lens, result, own_knockout)
    name = "own_knockout(keys='exact_question', site='pattern')"
    assert set(found.effects["condition"]) == {name}
    np.testing.assert_allclose(found.effects["p"], result.effects.query("condition == 'knockout'")["p"], atol=1e-5)
    for measure in ("delta_p", "flip_rate"):
        built_in = result.curves.query(f"measure == {measure!r} and series == 'knockout'")["value"]
        np.testing.assert_allclose(found.curves.query(f"measure == {measure!r}")["value"], built_in, atol=1e-3)
    assert "'exact_question'" in found.conditions["arguments"].item()
    assert len(found.conditions["source_hash"].item()) == 16
    assert name in [text.get_text() for text in al.figures.delta_p([result, found]).legends[0].texts]


def example_edits(name, oracle, answer, donor):
    """For each hook in one of the example files, the edit that makes the oracle do the same."""

    def replacing(site, span, new_values):
        positions = list(answer.spans[span])

        def edit(at_site, layer, x):
            if at_site == site:
                x[positions] = new_values(layer, x)[positions]

        return edit

    if name == "dampen":
        mild = replacing("mlp_out", "exact_question", lambda _, x: 0.5 * x)
        strong = replacing("mlp_out", "exact_question", lambda _, x: 0.1 * x)
        return [mild, strong]
    if name == "blur_question":
        question = list(answer.spans["question"])
        return [replacing("attn_out", "question", lambda _, x: x[question].mean(dim=0).expand_as(x))]
    site, span = {
        "answer_anchored": ("attn_out", "exact_answer"),
        "question_anchored": ("mlp_out", "exact_question"),
    }[name]
    donated = oracle.run(donor.ids)[site]
    return [replacing(site, span, lambda layer, _: donated[layer])]


@pytest.mark.parametrize("path", EXAMPLE_HOOKS, ids=lambda path: path.stem)
def test_the_example_hooks_move_the_probes(lens, oracle, result, path):
    donors = al.hooks.swap_questions(result.examples)
    for number, hook in enumerate(UserFiles().hooks(str(path))):
        found = al.analyses.hook_effects(lens, result, hook)
        left_out = found.exclusions["count"].sum() if len(found.exclusions) else 0
        assert found.effects["id"].nunique() + left_out == len(result.examples)
        assert found.effects.query("layer == @LAYER")["logit_change"].abs().min() > 0
        replay = Replay(result, oracle, found.effects, f"layer == {LAYER}")
        replay.check(edit=example_edits(path.stem, oracle, replay.answer, donors[replay.index])[number])


def test_probes_refuse_another_model_or_checkpoint(zoo, result, tmp_path):
    checkpoint = al.Lens.load(tiny.save_model(tiny.CONFIGS["llama"](), zoo.tokenizer, tmp_path, seed=1))
    for other in (zoo.lens("gpt2"), checkpoint):
        with pytest.raises(al.AnchorLensError, match="this lens gives other activations"):
            al.analyses.answer_only(other, result)
