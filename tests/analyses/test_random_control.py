"""Whichever span is cut, a cut of as many other tokens stands beside it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import anchor_lens as al
from anchor_lens.core.random_control import INSERTED, random_span, with_unrelated
from anchor_lens.hooks import knockout
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


@pytest.fixture(scope="module")
def retrieved(zoo):
    def with_passage(q):
        return replace(q, context=f"It rains. Dr. Lee says {q.subject} has {q.prediction}. All are kind.")

    return zoo.lens("llama").answer(map(with_passage, tiny.answered_questions(40)), prompt="context")


def test_the_sentence_with_the_answer_stands_beside_another(lens, retrieved):
    answer = retrieved[0]
    own, other = ("".join(answer.tokens[at] for at in answer.spans[n]) for n in ("answer_sentence", "other_sentence"))
    assert own.strip() == f"Dr. Lee says {answer.question.subject} has {answer.text}."
    assert other.strip() == "All are kind."
    (elsewhere,) = lens.answer(replace(answer.question, prediction="Gondor"), prompt="context")
    assert elsewhere.spans["answer_sentence"].reason == "the answer is not in the context"

    result = al.analyses.pathways(lens, retrieved, keys="answer_sentence", refusal_prompt=None)
    expected = result.logits(lens, hooks=[knockout("other_sentence")])
    random = result.effects.query("condition == 'random'")
    np.testing.assert_allclose(random["logit_clean"] + random["logit_change"], expected.ravel(), atol=1e-4)


def test_part_of_a_passage_is_matched_within_the_passage(lens, retrieved):
    answer = retrieved[0].with_spans(mine=retrieved[0].spans["context"][2:5])
    drawn = random_span(answer, "mine", lens.tokenizer, seed=0)
    assert len(drawn) == 3 and set(drawn) <= set(answer.spans["context"]) - set(answer.spans["mine"])


def test_a_whole_passage_is_matched_by_an_unrelated_one(lens, oracle, retrieved):
    result = al.analyses.pathways(lens, retrieved, keys="context", mode="mask", refusal_prompt=None)
    assert result.claims.query("claim == 'tokens'")["p_value"].notna().all()
    assert "unrelated tokens before it" in result.summary()
    random = result.effects.query("condition == 'random'")
    found = (random["logit_clean"] + random["logit_change"]).to_numpy().reshape(result.clean.shape)
    np.testing.assert_allclose(result.control_logits(lens, knockout("context", mode="mask")), found, atol=1e-4)

    answer = result.examples[0]
    longer = with_unrelated(answer, "context", lens.tokenizer, lens.context_length, seed=0)
    keys, at = longer.spans[INSERTED], longer.spans["exact_answer"][-1]
    assert (
        len(keys) == len(answer.spans["context"]) and longer.ids[: keys[0]] + longer.ids[keys[-1] + 1 :] == answer.ids
    )

    def cut(site, layer, x):
        for key in keys if site == "attn_scores" else ():
            x[:, key + 1 :, key] = -torch.inf

    before, after = (oracle.run(longer.ids, edit)["mlp_out"][None, :, at] for edit in (None, cut))
    moved = result.probes.logits(after, [answer]) - result.probes.logits(before, [answer])
    np.testing.assert_allclose(found[0] - result.clean[0], moved[0], atol=1e-4)
    assert moved.abs().max() > 1e-3
    assert with_unrelated(answer, "context", lens.tokenizer, len(longer.ids) - 1, seed=0) is None


def test_a_knockout_given_as_a_hook_gets_its_own_control(lens, result):
    found = al.analyses.hook_effects(lens, result, knockout("exact_question"))
    control = found.effects[found.effects["condition"].str.startswith("random, as")]
    expected = result.effects.query("condition == 'random' and draw == 0")
    assert control["p"].tolist() == pytest.approx(expected["p"].tolist(), abs=1e-4)
    assert "its own random control flips" in found.summary()
    with pytest.raises(al.AnchorLensError, match="matched to a cut"):
        result.control_logits(lens, al.hooks.reweight_attention(2.0))
