"""The contract of a user's hook."""

import pytest
import torch
from jaxtyping import Float
from torch import Tensor

import anchor_lens as al
from tests.support.oracle import assert_close


def dampen(x, ctx, factor=0.5):
    return torch.where(ctx.mask("exact_question")[..., None], x * factor, x)


def dampen_in_place(x, ctx):
    x[ctx.mask("exact_question")] *= 0.5


def centre(x, ctx):
    return x - x.mean(dim=1, keepdim=True)


def centre_question(x, ctx):
    return torch.where(ctx.mask("exact_question")[..., None], x.mean(dim=1, keepdim=True), x)


def halve_first_token(x, ctx):
    return torch.where((ctx.positions == 0)[..., None], x * 0.5, x)


def halve(positions):
    def edit(site, layer, x):
        if site == "resid_pre":
            x[list(positions)] *= 0.5

    return edit


@pytest.mark.parametrize("function", [dampen, dampen_in_place])
@pytest.mark.parametrize("touches", [None, "exact_question", "prompt"])
def test_declared_or_not_a_hook_gives_the_oracles_result(lens, oracle, answers, function, touches):
    clean, hook = lens.read(answers), al.hook(site="resid_pre", touches=touches)(function)
    expected = oracle.read(answers, "resid_post", lambda answer: halve(answer.spans["exact_question"]))
    assert_close(lens.read(answers, hooks=[hook]), expected)
    assert torch.equal(lens.read(answers), clean)


@pytest.mark.parametrize("touches", [None, al.span("prompt").first()])
def test_a_hook_may_change_the_shared_prefix(lens, oracle, answers, touches):
    hook = al.hook(site="resid_pre", touches=touches)(halve_first_token)
    assert_close(lens.read(answers, hooks=[hook()]), oracle.read(answers, "resid_post", lambda _: halve([0])))


def test_an_undeclared_or_plain_hook_may_average_over_positions(lens, oracle, answers):
    def edit(site, layer, x):
        if (site, layer) == ("mlp_out", 1):
            x -= x.mean(dim=0)

    plain = ("blocks.1.hook_mlp_out", lambda x, hook: centre(x, None))
    for hook in (al.hook(site="mlp_out")(centre)(layers=1), plain):
        assert_close(lens.read(answers, hooks=[hook]), oracle.read(answers, "resid_post", lambda _: edit))


def test_a_declared_hook_is_batched_and_sees_true_positions(lens, answers):
    calls = []

    @al.hook(site="pattern", touches="subject")
    def watch(x: Float[Tensor, "batch head pos key"], ctx: al.HookContext):
        calls.append((ctx.layer, x.shape, ctx.examples, ctx.positions, ctx.mask("subject"), ctx.key_mask("question")))

    lens.read(answers, hooks=[watch(layers=2)])
    layer, shape, examples, positions, mask, key_mask = calls[-1]
    assert (layer, list(examples)) == (2, list(answers))
    assert shape == (len(answers), lens.n_heads, positions.shape[1], key_mask.shape[1])
    for row, answer in enumerate(answers):
        computed = range(answer.spans["subject"][0], answer.spans["exact_answer"][-1] + 1)
        assert positions[row][positions[row] >= 0].tolist() == list(computed)
        assert tuple(positions[row][mask[row]].tolist()) == answer.spans["subject"]
        assert tuple(key_mask[row].nonzero()[:, 0].tolist()) == answer.spans["question"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (centre, "changes other tokens"),
        (halve_first_token, "changes other tokens"),
        (centre_question, "position by position"),
    ],
)
def test_a_false_declaration_is_caught(lens, answers, function, message):
    with pytest.raises(al.AnchorLensError, match=f"Hook '{function.__name__}' declares .* {message}"):
        lens.read(answers, hooks=[al.hook(site="mlp_out", touches="exact_question")(function)()])


def test_a_false_declaration_is_caught_during_generation(lens):
    hook = al.hook(site="mlp_out", touches="exact_question")(centre)
    with pytest.raises(al.AnchorLensError, match="changes other tokens"):
        lens.answer(al.load_questions("geography", limit=2), hooks=[hook()])


@pytest.mark.parametrize("touches", [None, "answer"])
def test_nan_and_wrong_shapes_name_the_hook_layer_and_example(lens, answers, touches):
    culprit = answers[3].question.id

    @al.hook(site="mlp_out", touches=touches)
    def poison(x, ctx):
        chosen = torch.tensor([example.question.id == culprit for example in ctx.examples], device=x.device)
        x[chosen[:, None] & ctx.mask("answer")] = torch.nan

    @al.hook(site="mlp_out", touches=touches)
    def squash(x, ctx):
        return x[:, :, 0]

    with pytest.raises(al.AnchorLensError, match=f"'poison' at mlp_out of layer 1 made NaN .* question '{culprit}'"):
        lens.read(answers, hooks=[poison(layers=1)])
    with pytest.raises(al.AnchorLensError, match=r"'squash' at mlp_out of layer 2 returned shape .* for question"):
        lens.read(answers, hooks=[squash(layers=2)])


def test_a_hook_that_never_fires_is_an_error(lens, answers):
    with pytest.raises(al.AnchorLensError, match=r"blocks.1.attn.hook_result fired 0 times, not once, for question"):
        lens.read(answers, hooks=[("blocks.1.attn.hook_result", lambda x, hook: x * 0)])


def test_a_hook_at_a_site_that_its_annotation_forbids(lens, answers):
    @al.hook(site="resid_post")
    def typed(x: Float[Tensor, "batch pos d_model"], ctx: al.HookContext):
        return x

    with pytest.raises(al.AnchorLensError, match="against its annotation"):
        lens.read(answers, hooks=[typed(site="pattern")])


def test_the_answers_span_is_not_known_during_generation(lens):
    with pytest.raises(al.AnchorLensError, match="not known until the answer has been generated"):
        lens.answer(al.load_questions("geography", limit=2), hooks=[al.hooks.knockout(keys="exact_answer")])


def test_a_hooks_name_tells_its_arguments_apart():
    hook = al.hook(site="resid_post")(dampen)
    assert repr(hook(0.2, layers=range(2))) == "dampen(factor=0.2, site='resid_post', layers=[0-1])"
    first, second = torch.zeros(5000), torch.zeros(5000).index_fill(0, torch.tensor(2500), 1)
    assert repr(hook(first)) != repr(hook(second))


def test_mixing_within_the_span_is_caught_even_where_the_last_token_hides_it(lens, answers):
    def blur(x, ctx):
        inside = ctx.mask("question")[..., None]
        return torch.where(inside, (x * inside).sum(dim=1, keepdim=True) / inside.sum(dim=1, keepdim=True), x)

    def blur_reply(x, ctx):
        return torch.where(ctx.mask(al.span("prompt").after())[..., None], x.mean(dim=1, keepdim=True), x)

    with pytest.raises(al.AnchorLensError, match="position by position"):
        lens.read(answers, at="subject", hooks=[al.hook(touches="question")(blur)(layers=2)])
    with pytest.raises(al.AnchorLensError, match="position by position"):
        lens.answer(
            al.load_questions("geography", limit=2), hooks=[al.hook(touches=al.span("prompt").after())(blur_reply)]
        )


def test_a_bare_decorator_and_a_donor_function_during_generation(lens, answers):
    assert_close(lens.read(answers, hooks=[al.hook(lambda x, ctx: x)]), lens.read(answers))
    pair = [al.Question(f"Where is gate {name}?", name, subject=name) for name in "47"]
    prompt = al.Prompt("{question}\nA:", stop=(), max_new_tokens=3)
    patched = lens.answer(
        pair, prompt=prompt, hooks=[al.hooks.patch_question(donors=al.hooks.swap_questions, layers=0)]
    )
    for one, other in zip(patched, lens.answer(pair[::-1], prompt=prompt), strict=True):
        assert one.spans["prompt"] == other.spans["prompt"]
        assert one.logprobs == pytest.approx(other.logprobs, abs=1e-4)


@pytest.mark.wide
def test_a_hook_that_magnifies_rounding_is_not_accused_of_breaking_its_promise():
    def shrink(x, ctx):
        return torch.where(ctx.mask("subject")[..., None], 0.2 * x, x)

    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32", device="cpu")
    texts = [lens.encode(f"Where is {name}?", answer=" Peru", spans={"subject": name}) for name in ("Lima", "La Oroya")]
    with pytest.warns(al.AnchorLensWarning, match="magnifies rounding"):
        promised = lens.read(texts, at="answer", hooks=[al.hook(site="resid_post", touches="subject")(shrink)()])
    assert torch.equal(promised, lens.read(texts, at="answer", hooks=[al.hook(site="resid_post")(shrink)()]))
