"""Patching of any pair, against loops written with TransformerLens alone."""

import numpy as np
import pytest
import torch

import anchor_lens as al

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def fact(lens, place, answer):
    return lens.encode(f"What is the capital of {place}? It is", answer=answer, spans={"subject": place})


def pair(lens):
    """Two texts of one length, whose answers differ from their first token on."""
    clean = fact(lens, "Peru", " Lima")
    others = (fact(lens, place, " Oslo") for place in ("Iran", "Oman", "Cuba", "Togo", "Laos"))
    return clean, next(other for other in others if len(other.spans["prompt"]) == len(clean.spans["prompt"]))


def by_hand(model, clean, other, name, places):
    """The change in the logit difference for each layer and place. A place indexes one example's activation."""
    start = clean.spans["exact_answer"][0]
    end = next(at for at in range(start, len(clean.ids)) if clean.ids[at] != other.ids[at])
    clean_ids, other_ids = torch.tensor([clean.ids[:end]]), torch.tensor([other.ids[:end]])

    def difference(logits):
        return float(logits[0, -1, clean.ids[end]] - logits[0, -1, other.ids[end]])

    with torch.no_grad():
        clean_logits, cache = model.run_with_cache(clean_ids)
        before = difference(model(other_ids))
        changes = np.zeros((model.cfg.n_layers, len(places)))
        for layer in range(model.cfg.n_layers):
            point = f"blocks.{layer}.{name}"
            for column, place in enumerate(places):

                def patch(x, hook, place=place, point=point):
                    x = x.clone()
                    x[0][place] = cache[point][0][place]
                    return x

                changes[layer, column] = (
                    difference(model.run_with_hooks(other_ids, fwd_hooks=[(point, patch)])) - before
                )
    return changes, difference(clean_logits) - before


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_logit_differences_by_position_and_by_head_equal_a_loop_in_transformer_lens(zoo, family):
    lens = zoo.lens(family)
    clean, other = pair(lens)
    by_position = al.analyses.patching_map(lens, clean, other)
    positions = [int(column.split(":")[0]) for column in by_position.columns]
    expected, total = by_hand(lens.model, clean, other, "hook_resid_pre", positions)
    np.testing.assert_allclose(by_position.values, expected, atol=1e-4)
    assert (by_position.metric, by_position.total.item()) == ("logit_difference", pytest.approx(total, abs=1e-4))

    by_head = al.analyses.patching_map(lens, clean, other, by="head")
    of_heads, _ = by_hand(lens.model, clean, other, "attn.hook_z", [np.s_[:, head] for head in range(lens.n_heads)])
    np.testing.assert_allclose(by_head.values, of_heads, atol=1e-4)
    assert min(np.abs(expected).max(), np.abs(of_heads).max()) > 1e-2


def test_answers_that_begin_alike_are_mapped_up_to_where_they_part(lens):
    clean, other = (fact(lens, text.question.text[23:27], f" San {text.text}") for text in pair(lens))
    found = al.analyses.patching_map(lens, clean, other, site="resid_post")
    assert found.values[-1, -1].item() == pytest.approx(found.total.item(), abs=1e-4)
    assert found.curves.query("series == 'last token'")["value"].iloc[-1] == pytest.approx(found.total.item(), abs=1e-4)
    assert abs(found.total.item()) > 1e-2
    too_late = al.analyses.patching_map(lens, clean, other, site="resid_post", spans="subject", layers=2)
    assert "no patch of resid_post at these layers and places moves the metric" in too_late.summary()


def test_heads_can_be_patched_at_a_span_and_key_heads_are_named_so(lens):
    clean, other = pair(lens)
    found = al.analyses.patching_map(lens, clean, other, by="head", site="v", spans="subject")
    subject = list(clean.spans["subject"])
    places = [np.s_[subject, head] for head in range(len(found.columns))]
    np.testing.assert_allclose(found.values, by_hand(lens.model, clean, other, "attn.hook_v", places)[0], atol=1e-4)
    assert found.columns[0] == "key head 0"
    assert len(found.columns) < lens.n_heads


def test_the_log_probability_is_that_of_the_clean_answer(lens):
    clean, other = pair(lens)
    found = al.analyses.patching_map(lens, clean, other, metric="logprob")
    same_answer = lens.encode(other.question.text, answer=" Lima")
    expected = al.analyses.patching_map(lens, clean, same_answer)
    assert expected.metric == "logprob"
    np.testing.assert_allclose(found.values, expected.values, atol=1e-5)
    assert found.total.item() == pytest.approx((lens.logprob(clean) - lens.logprob(same_answer)).item(), abs=1e-4)


@pytest.mark.parametrize("analysed", [True, False])
def test_a_probes_score_equals_reading_it_under_the_patch(lens, result, analysed):
    clean, other = result.examples[:2] if analysed else pair(lens)
    probes = result.at_layer(1).probes
    found = al.analyses.patching_map(lens, clean, other, metric=probes, spans=["exact_question", "exact_answer"])
    assert found.layers == (0, 1)
    for column, name in enumerate(found.columns):
        count = min(len(text.spans[name]) for text in (clean, other))
        donor, receiver = (text.with_spans(end=text.spans[name][-count:]) for text in (clean, other))
        for layer in found.layers:
            patch = al.hooks.patch_span("end", donors=donor, layers=layer)
            change = probes.read(lens, receiver, hooks=[patch]) - probes.read(lens, receiver)
            assert found.values[layer, column].item() == pytest.approx(change.item(), abs=1e-5)
    assert found.values.abs().max() > 1e-2

    later = al.analyses.patching_map(lens, clean, other, metric=result, probe_layer=1, by="span", layers=[1, 2])
    assert later.values[1].isnan().all()
    assert "From layer 2 on, resid_pre comes after the probe at layer 1" in later.summary()


def test_a_span_that_cannot_move_the_metric_is_named_and_not_drawn(lens):
    clean, other = (text.with_spans(opening=[1, 2]) for text in pair(lens))
    clean, other = (text.with_spans(ending=[len(text.ids) - 1]) for text in (clean, other))
    with pytest.warns(al.AnchorLensWarning, match="ending cannot move the metric, since it comes after"):
        found = al.analyses.patching_map(lens, clean, other, spans=["subject", "opening", "ending"])
    assert found.values.isnan().all(dim=0).tolist() == [False, True, True]
    assert "opening cannot move the metric, since the two texts are the same up to there" in found.summary()
    curves = al.figures.patching_curves(found)
    assert [text.get_text() for text in curves.legends[0].get_texts()] == ["subject", "Clean text less other text"]
    for figure in (curves, al.figures.patching_map(found)):
        assert "Cannot move the metric: opening, ending" in " ".join(figure.axes[0].get_title().split())


def test_a_map_by_position_has_curves_by_span(lens):
    clean, other = pair(lens)
    found = al.analyses.patching_map(lens, clean, other)
    lines = found.curves.query("measure == 'patching_curves'").pivot(index="layer", columns="series", values="value")
    by_span = al.analyses.patching_map(lens, clean, other, by="span").to_frame()
    np.testing.assert_allclose(lines[by_span.columns], by_span, atol=1e-5)
    # Before any attention, the subject is all that sets the texts apart.
    assert lines.loc[0, "subject"] == pytest.approx(found.total.item(), abs=1e-4)


def test_a_pair_without_the_metric_is_counted_and_mistakes_are_explained(lens):
    clean, other = pair(lens)
    found = al.analyses.patching_map(lens, [clean, clean], [clean, other], metric="logit_difference")
    assert found.total.isnan().tolist() == [True, False]
    assert "Left out of the map: 1 (the two answers are the same" in found.summary()
    longer = fact(lens, "Papua New Guinea", " Oslo")
    for texts, options, message in (
        ((clean, clean), {"metric": "logit_difference"}, "needs two different answers"),
        ((clean, other), {"metric": "loss"}, "Unknown metric 'loss'"),
        ((clean, longer), {"by": "position"}, "positions do not match"),
        ((clean, other), {"by": "head", "site": "mlp_out"}, "has no heads"),
        ((clean, other), {"by": "layer"}, "position, span or head"),
        ((clean, clean), {"by": "span"}, "nothing to patch"),
    ):
        with pytest.raises(al.AnchorLensError, match=message):
            al.analyses.patching_map(lens, *texts, **options)
    by_logprob = al.analyses.patching_map(al.Lens(lens.model, name="b"), clean, other, metric="logprob", layers=0)
    with pytest.raises(al.AnchorLensError, match="different metrics"):
        al.figures.patching_map([found, by_logprob])


@pytest.mark.wide
def test_the_map_by_head_finds_the_name_movers_of_gpt_2():
    """Wang et al. (2022) name heads 9.9, 10.0 and 9.6, and as negative name movers 10.7 and 11.10.

    They ranked direct effects. A patch also has effects through later heads, so some backup heads come before 9.6.
    """
    lens = al.Lens.load("gpt2")
    sentence = "When {0} and {1} went to the store, {1} gave a drink to"
    names = [("Mary", "John", "Tom", "Anna"), ("Paul", "Sarah", "Kate", "Mark"), ("Dan", "Amy", "Lisa", "Sam")]
    clean = [lens.encode(sentence.format(a, b), answer=f" {a}") for a, b, _, _ in names]
    other = [lens.encode(sentence.format(c, d), answer=f" {c}") for _, _, c, d in names]
    found = al.analyses.patching_map(lens, clean, other, by="head")
    ranked = [divmod(index, lens.n_heads) for index in found.values.flatten().argsort(descending=True).tolist()]
    assert ranked[:2] == [(9, 9), (10, 0)] and (9, 6) in ranked[:6]
    assert ranked[-2:] == [(11, 10), (10, 7)]

    one_pair = found.by_pair[0]
    expected, _ = by_hand(lens.model, clean[0], other[0], "attn.hook_z", [np.s_[:, 9]])
    np.testing.assert_allclose(one_pair[:, 9], expected[:, 0], atol=1e-4)


def test_a_token_that_is_part_of_a_letter_is_named_by_the_letter(lens):
    clean, other = (
        lens.encode(f"Where is {name}?", answer=reply) for name, reply in (("東", " Asia"), ("京", " Peru"))
    )
    (ax, _) = al.figures.patching_map(al.analyses.patching_map(lens, clean, other, by="position")).axes
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert [label.split(": ")[1] for label in labels if "東" in label] == [f"東 ({n} of 3)" for n in (1, 2, 3)]
    assert not any("\ufffd" in label for label in labels)
