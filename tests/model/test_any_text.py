"""Models and text as researchers hold them, and reads and patches at every position, against plain hooks."""

import numpy as np
import peft
import pytest
import torch
import transformers

import anchor_lens as al
from tests.support import tiny
from tests.support.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def fact(lens, place, answer=" Paris"):
    return lens.encode(f"What is the capital of {place}? It is", answer=answer, spans={"subject": place})


def words(lens, example, name):
    return lens.tokenizer.decode([example.ids[at] for at in example.spans[name]])


def regained(oracle, clean, other, site, layer, source, target):
    donated = oracle.run(clean.ids)[site][layer]

    def edit(own_site, own_layer, x):
        if (own_site, own_layer) == (site, layer):
            x[list(target)] = donated[list(source)]

    def logprob(edit):
        logprobs = oracle.run(other.ids, edit)["logits"].log_softmax(dim=-1)
        return float(sum(logprobs[at - 1, other.ids[at]] for at in other.spans["exact_answer"]))

    return logprob(edit) - logprob(None)


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral"])
@pytest.mark.parametrize("site", ["resid_post", "mlp_out"])
def test_stream_equals_plain_hooks_at_every_position(zoo, family, site):
    lens, oracle = zoo.lens(family), zoo.oracle(family)
    texts = [fact(lens, "France"), fact(lens, "Papua New Guinea"), lens.encode("Oslo")]
    for text, stream in zip(texts, lens.stream(texts, site), strict=True):
        assert_close(stream, oracle.run(text.ids)[site].transpose(0, 1))

    def mute(own_site, layer, x):
        if (own_site, layer) == ("mlp_out", 0):
            x[list(texts[1].spans["subject"])] = 0

    hooked = lens.stream(texts[:2], site, layers=[2], hooks=[al.hooks.zero_ablate("subject", layers=0)])[1]
    assert_close(hooked[:, 0], oracle.run(texts[1].ids, mute)[site][2])
    assert_close(lens.stream("Oslo", site)[0], lens.stream(texts[2], site)[0])
    assert len(lens.stream(texts[1], at="subject")[0]) == len(texts[1].spans["subject"]) > 1


def same_length_pair(lens):
    clean = fact(lens, "Peru")
    return clean, next(
        own for p in ("Iran", "Oman", "Cuba", "Togo", "Laos") if len((own := fact(lens, p)).ids) == len(clean.ids)
    )


@pytest.mark.parametrize(("family", "site"), [("llama", "resid_pre"), ("gpt2", "mlp_out"), ("qwen3", "attn_out")])
def test_the_trace_by_position_equals_plain_hooks(zoo, family, site):
    lens, oracle = zoo.lens(family), zoo.oracle(family)
    clean, other = same_length_pair(lens)
    heat = al.analyses.patching_map(lens, [clean], [other], site=site)
    positions = clean.spans["prompt"]
    expected = [[regained(oracle, clean, other, site, layer, [at], [at]) for at in positions] for layer in range(3)]
    np.testing.assert_allclose(heat.values, expected, atol=1e-4)
    assert np.abs(expected).max() > 1e-2
    assert [label.get_text() for label in al.figures.patching_map(heat).axes[0].get_yticklabels()] == list(heat.columns)


def test_the_trace_by_span_matches_last_tokens_and_says_so(lens, oracle):
    cleans = [fact(lens, q.subject) for q in tiny.answered_questions(24)]
    others = [fact(lens, "Papua New Guinea")] * 24
    heat = al.analyses.patching_map(lens, cleans, others, layers=[1, 2])
    assert heat.columns == ("subject", "other tokens", "last token")
    for row in (0, 23):
        source, target = (own[row].spans["subject"] for own in (cleans, others))
        count = min(len(source), len(target))
        expected = regained(oracle, cleans[row], others[row], "resid_pre", 1, source[-count:], target[-count:])
        assert heat.by_pair[row, 0, 0].item() == pytest.approx(expected, abs=1e-4)
    points = heat.curves.query("measure == 'patching_map'")
    assert (points["low"] < points["value"]).all()
    assert "only its last tokens are patched" in heat.summary()


def test_texts_of_different_length_are_explained(lens):
    with pytest.warns(al.AnchorLensWarning, match="positions do not match; they are traced by span"):
        assert "subject" in al.analyses.patching_map(lens, fact(lens, "Peru"), fact(lens, "Papua New Guinea")).columns
    with pytest.raises(al.AnchorLensError, match="one other text for each"):
        al.analyses.patching_map(lens, [fact(lens, "Peru")], [])


def test_encode_finds_words_and_refuses_to_guess(lens):
    text = lens.encode(
        "An Ant and an ant é", answer=" New Delhi", spans={"a": "ant", "b": ["An", (18, 19)], "c": "Delhi"}
    )
    assert [words(lens, text, name).strip() for name in ("a", "b", "c", "exact_answer")] == [
        "ant",
        "Ané",
        "Delhi",
        "New Delhi",
    ]
    assert "".join(text.tokens) == "An Ant and an ant é New Delhi"
    for spans, message in (
        ({"a": "is"}, "occurs 2 times"),
        ({"a": "Rome"}, "occurs 0 times"),
        ({"a": (3, 99)}, "no range"),
    ):
        with pytest.raises(al.AnchorLensError, match=message):
            lens.encode("It is what it is", spans=spans)


def test_without_a_gold_answer_nothing_is_called_wrong(lens):
    asked = [al.Question("Who wrote Dune?", prediction=text) for text in ("Frank Herbert", "I don't know")]
    assert [answer.grade for answer in lens.answer(asked)] == ["ungraded", "abstained"]
    assert lens.answer("Who wrote Dune?")[0].question.text == "Who wrote Dune?"
    with pytest.raises(al.AnchorLensError, match="no gold answer"):
        al.analyses.pathways(lens, lens.answer(asked[:1]))


@pytest.mark.parametrize("with_adapter", [False, True])
def test_a_plain_or_peft_model_is_read_as_it_is_and_left_usable(zoo, tmp_path, with_adapter):
    model = transformers.AutoModelForCausalLM.from_pretrained(zoo.folder("llama"))
    if with_adapter:
        model = peft.PeftModel.from_pretrained(model, tiny.save_adapter(zoo.folder("llama"), tmp_path))
    text = fact(zoo.lens("llama"), "Peru")
    names, before = list(model.state_dict()), model(torch.tensor([text.ids]), output_hidden_states=True)
    generated = model.generate(torch.tensor([text.ids]), max_new_tokens=2)
    lenses = [al.Lens(model), al.Lens.load(tmp_path if with_adapter else zoo.folder("llama"))]
    for lens in lenses:
        assert_close(lens.stream([text], "resid_pre")[0][:, 2], before.hidden_states[2][0].detach())
    assert list(model.state_dict()) == names
    assert torch.equal(model(torch.tensor([text.ids])).logits, before.logits)
    assert torch.equal(model.generate(torch.tensor([text.ids]), max_new_tokens=2), generated)


def test_answers_come_back_as_they_were_saved(answers, tmp_path):
    some = answers.without(lambda answer: "the first" if answer is answers[0] else None)
    for kept in (some, some[:0]):
        kept.save(tmp_path / "answers")
        assert al.Answers.load(tmp_path / "answers") == kept
    with pytest.raises(al.AnchorLensError, match="other files"):
        some.save(tmp_path)
