"""The cuts of the question, the passage and the earlier answer."""

from dataclasses import replace

import numpy as np
import pytest

import anchor_lens as al
from anchor_lens.core.random_control import INSERTED, with_unrelated
from anchor_lens.hooks import knockout
from anchor_lens.hooks.attention import knockout_everywhere
from benchmarks.calibration import PASSAGES, passage_is_a_source
from tests.support import copying
from tests.support.long_replies import PROMPT, labelled_replies
from tests.support.oracle import assert_close, cutting

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def test_the_half_that_rests_on_the_passage_is_recovered(planted):
    assert planted.sources.answers["sources"].tolist() == ["passage", "question", "passage", ""] * (copying.ROWS // 4)
    passage = planted.sources.sources.query("cut == 'passage'").set_index("among")
    assert passage.loc["all", ["is_source", "flip_rate", "flip_rate_control"]].tolist() == [True, 50, 0]
    assert passage["difference"].tolist() == pytest.approx([50, 100 / 3, 100])
    assert "no example has its earlier answer" in planted.sources.summary()


@pytest.mark.parametrize("activations", [True, False])
def test_the_questions_cut_is_the_pathway_analysiss_own(planted, tmp_path, activations):
    planted.result.save(tmp_path, activations=activations)
    found = al.analyses.sources(planted.lens, al.load_run(tmp_path).pathways())
    for ours, theirs in (("sources: question", "knockout"), ("sources: question control", "random")):
        expected = planted.result.effects.set_index("condition")["logit_change"][theirs].tolist()
        assert found.effects.set_index("condition")["logit_change"][ours].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.fixture(scope="module")
def segments(zoo):
    lens = zoo.lens("llama")
    rows = lens.answer(labelled_replies(16), prompt=PROMPT).segments()
    result = al.analyses.pathways(lens, rows, layers=[0, 2], refusal_prompt=None)
    return result, al.analyses.sources(lens, result, limit=30)


@pytest.mark.parametrize(("cut", "keys"), [("passage", "context"), ("earlier_answer", "earlier_answer")])
def test_each_cut_and_its_control_equal_plain_transformers(lens, oracle, segments, cut, keys):
    result, found = segments
    effects = found.effects.set_index(["condition", "id"]).sort_index()["logit_change"]
    name = effects[f"sources: {cut}"].index[-1]
    (segment,) = (each for each in result.examples if each.id == name)

    def change(example, cut_span):
        before = oracle.read([example], "mlp_out")
        after = oracle.read([example], "mlp_out", lambda each: cutting(each.spans[cut_span], "mask"))
        return (result.probes.logits(after, [segment]) - result.probes.logits(before, [segment]))[0].tolist()

    longer = with_unrelated(segment, keys, lens.tokenizer, lens.context_length, seed=0)
    assert effects[f"sources: {cut}", name].tolist() == pytest.approx(change(segment, keys), abs=1e-4)
    assert effects[f"sources: {cut} control", name].tolist() == pytest.approx(change(longer, INSERTED), abs=1e-4)


def test_the_earlier_answer_is_cut_on_a_sample_without_first_segments(segments):
    result, found = segments
    counts = found.exclusions.query("scope == 'sources: earlier_answer'").set_index("reason")["count"]
    assert counts.to_dict() == {
        "no earlier_answer: the segment opens its reply": 32,
        "no earlier_answer: not in the sample": len(result.examples) - 32 - 30,
    }
    assert found.sources.set_index("cut")["n"].to_dict() == {
        "question": len(result.examples),
        "passage": len(result.examples),
        "earlier_answer": 30,
    }


def test_a_whole_answers_earlier_answer_is_the_reply_before_its_key_words(lens, oracle):
    questions = [
        al.Question(q.text, q.gold, subject=q.subject, prediction=f"It is in {q.gold[0] if row % 2 else 'Narnia'}.")
        for row, q in enumerate(al.load_questions("geography", limit=30))
    ]
    result = al.analyses.pathways(lens, lens.answer(questions), layers=1, refusal_prompt=None)
    found = al.analyses.sources(lens, result)
    assert found.sources["cut"].tolist() == ["question", "earlier_answer"]
    answer = result.examples[0]
    opening = range(answer.spans["answer"][0], answer.spans["exact_answer"][0])
    after = result.probes.logits(oracle.read([answer], "mlp_out", lambda _: cutting(opening, "mask")), [answer]).item()
    row = found.effects.query("cut == 'earlier_answer'").iloc[0]
    assert row["logit_clean"] + row["logit_change"] == pytest.approx(after, abs=1e-4)


def test_the_answers_sentence_can_stand_for_the_passage(lens):
    questions = [
        replace(q, context=f"It is old. It lies in {name}. Few go there.", prediction=name)
        for row, q in enumerate(al.load_questions("geography", limit=24))
        for name in [q.gold[0] if row % 2 else f"Narnia{row}"]
    ]
    result = al.analyses.pathways(lens, lens.answer(questions, prompt=PROMPT), layers=1, refusal_prompt=None)
    found = al.analyses.sources(lens, result, passage="answer_sentence")
    control = found.effects.query("condition == 'sources: passage control'").set_index("id")["p"]
    with_sentence = [answer for answer in result.examples if answer.id in control]
    expected = result.logits(lens, with_sentence, [knockout("other_sentence")])[result.rows(with_sentence), 0]
    assert len(control) > 20
    assert control.to_numpy() == pytest.approx(1 / (1 + np.exp(-expected)), abs=1e-4)


@pytest.mark.parametrize(("case", "fewest", "most"), [(0, 0, 1), (1, 0, 1), (2, 9, 10)])
@pytest.mark.wide
def test_a_passage_is_a_source_only_if_it_carries_a_signal(case, fewest, most):
    """The benchmark runs 200 trials of each."""
    assert fewest <= sum(passage_is_a_source(seed, *list(PASSAGES.values())[case]) for seed in range(10)) <= most


def test_a_passage_is_cut_before_the_softmax_unless_told_otherwise(lens, segments):
    modes = {keys: knockout(keys).arguments["mode"] for keys in ("context", "earlier_answer", "exact_question")}
    assert modes == {"context": "mask", "earlier_answer": "mask", "exact_question": "zero"}
    assert knockout("context", mode="zero").site == "pattern"
    result = al.analyses.pathways(lens, segments[0].examples, keys="context", layers=[0, 2], refusal_prompt=None)
    assert result.settings.mode == "mask"
    ours = segments[1].effects.query("cut == 'passage'")["logit_change"]
    assert (result.knocked_out - result.clean).ravel() == pytest.approx(ours.to_numpy(), abs=1e-4)


@pytest.mark.parametrize("keys", ["context", "exact_question", al.span("question") | "answer"])
def test_leaving_the_cut_tokens_out_of_the_queries_changes_nothing(lens, segments, keys):
    examples = segments[0].examples[:6]
    shortcut = knockout_everywhere(keys, "mask", al.span("exact_answer").last(), is_hybrid=False)
    assert_close(lens.read(examples, hooks=[shortcut]), lens.read(examples, hooks=[knockout(keys, mode="mask")]))
