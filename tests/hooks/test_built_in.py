"""Every built-in hook against the oracle, and the identities of patching."""

from dataclasses import replace

import pytest
import torch

import anchor_lens as al
from anchor_lens import hooks
from tests.support.oracle import assert_close, assert_differs, cutting

VECTOR_SITES = ("resid_pre", "z", "attn_out", "resid_mid", "mlp_out", "resid_post")


def changing(site, layers, positions, change):
    def edit(at, layer, x):
        if at == site and layer in layers:
            x[list(positions)] = change(x[list(positions)], layer)

    return edit


def check(lens, oracle, answers, hook, edits):
    hooked = lens.read(answers, hooks=[hook])
    assert_close(hooked, oracle.read(answers, "resid_post", edits))
    assert_differs(hooked, lens.read(answers))


@pytest.fixture
def swapped(zoo):
    """Answers, and each of them after another question of the same length."""
    pool = zoo.answers("llama", 40)
    pairs = [(answer, donor) for answer, donor in zip(pool, hooks.swap_questions(pool), strict=True) if donor]
    return [answer for answer, _ in pairs[:4]], [donor for _, donor in pairs[:4]]


@pytest.mark.parametrize("mode", ["zero", "mask"])
def test_knockout_of_chosen_keys_queries_layers_and_heads(lens, oracle, answers, mode):
    keys, queries = al.span("question") - "subject", al.span("subject").last() | "answer"
    hook = hooks.knockout(keys=keys, queries=queries, layers=[0, 2], heads=[1, 2], mode=mode)

    def edits(a):
        cut = set(a.spans["question"]) - set(a.spans["subject"])
        return cutting(cut, mode, [0, 2], [a.spans["subject"][-1], *a.spans["answer"]], [1, 2])

    check(lens, oracle, answers, hook, edits)


@pytest.mark.parametrize("renormalise", [False, True])
def test_reweighting(lens, oracle, answers, renormalise):
    def edits(answer):
        def edit(site, layer, x):
            if site == "pattern":
                for key in answer.spans["exact_question"]:
                    x[:, key + 1 :, key] *= 3
                x /= x.sum(dim=-1, keepdim=True) if renormalise else 1

        return edit

    check(lens, oracle, answers, hooks.reweight_attention(3.0, renormalise=renormalise), edits)


@pytest.mark.parametrize("site", VECTOR_SITES)
def test_ablation_and_steering(lens, oracle, answers, site):
    mean = lens.read(answers, site, "subject", pool="mean").mean(dim=0)
    direction = torch.linspace(-1, 1, mean.shape[1])
    where = {"at": "subject", "site": site, "layers": [0, 1]}
    for hook, change in (
        (hooks.zero_ablate(**where), lambda x, layer: 0 * x),
        (hooks.mean_ablate(mean, **where), lambda x, layer: mean[layer].view(x.shape[1:]).expand_as(x)),
        (hooks.steer(direction, scale=2.0, **where), lambda x, layer: x + 2 * direction.view(x.shape[1:])),
    ):
        check(lens, oracle, answers, hook, lambda a, c=change: changing(site, [0, 1], a.spans["subject"], c))


@pytest.mark.parametrize("site", ["q", "k", "v", "mlp_post"])
def test_the_other_sites_agree_with_a_plain_transformer_lens_hook(lens, answers, site):
    name = f"blocks.1.{'mlp.hook_post' if site == 'mlp_post' else f'attn.hook_{site}'}"
    expected = []
    for answer in answers:
        subject = torch.tensor(answer.spans["subject"], device=lens.device)
        with lens.model.hooks([(name, lambda x, hook, at=subject: x.index_fill(1, at, 0))]):
            ids = torch.tensor([answer.ids], device=lens.device)
            _, cache = lens.model.run_with_cache(ids, names_filter="blocks.2.hook_resid_post")
        expected.append(cache["blocks.2.hook_resid_post"][:, answer.spans["exact_answer"][-1]])
    ablated = lens.read(answers, layers=2, hooks=[hooks.zero_ablate("subject", site=site, layers=1)])
    assert_close(ablated, torch.stack(expected).cpu())
    assert_differs(ablated, lens.read(answers, layers=2))


@pytest.mark.parametrize("site", [*VECTOR_SITES, "pattern", "attn_scores"])
@pytest.mark.parametrize(
    ("hook", "name"), [(hooks.patch_question, "exact_question"), (hooks.patch_answer, "exact_answer")]
)
def test_patches_copy_the_donor_and_a_self_patch_changes_nothing(lens, oracle, swapped, site, hook, name):
    answers, donors = swapped
    donated = {donor.question.id: oracle.run(donor.ids)[site][1] for donor in donors}

    def edits(answer):
        rows, axis = torch.tensor(answer.spans[name]), int(site in ("pattern", "attn_scores"))

        def edit(at, layer, x):
            if (at, layer) == (site, 1):
                x.index_copy_(axis, rows, donated[answer.question.id].index_select(axis, rows))

        return edit

    check(lens, oracle, answers, hook(donors=donors, site=site, layers=1), edits)
    assert_close(lens.read(answers, hooks=[hook(donors=answers, site=site)]), lens.read(answers), 1e-5)


def test_unequal_spans_line_up_at_the_last_token_and_are_counted(lens, oracle, answers):
    question = answers[0].spans["question"]
    recipient, donor = answers[0].with_spans(part=question[1:4]), answers[1].with_spans(part=question[4:6])
    for one, other, sources in ((recipient, donor, [0, 0, 1]), (donor, recipient, [1, 2])):
        given = oracle.run(other.ids)["mlp_out"][0, [other.spans["part"][i] for i in sources]]
        with pytest.warns(al.AnchorLensWarning, match="1 of 1 donors' spans differ in length"):
            patched = lens.read([one], hooks=[hooks.patch_span("part", donors=other, site="mlp_out", layers=0)])
        edit = changing("mlp_out", [0], one.spans["part"], lambda x, layer, g=given: g)
        assert_close(patched, oracle.read([one], "resid_post", lambda _, e=edit: e))


def test_the_three_patching_identities(lens, swapped):
    answers, donors = swapped
    token_patch, first_layer = lens.read(donors, "mlp_out"), {"donors": donors, "site": "resid_pre", "layers": 0}
    assert_differs(token_patch, lens.read(answers, "mlp_out"))
    assert_close(lens.read(answers, "mlp_out", hooks=[hooks.patch_question(**first_layer)]), token_patch)
    assert_close(
        lens.read(answers, "mlp_out", hooks=[hooks.patch_answer(**first_layer)]), lens.read(answers, "mlp_out")
    )
    for k in range(lens.n_layers):
        patch = hooks.patch_answer(donors=donors, site="resid_mid", layers=k)
        assert_close(lens.read(answers, "mlp_out", hooks=[patch])[:, k], token_patch[:, k])


def test_hooks_compose_in_the_order_given(lens, oracle, answers):
    up = torch.ones(lens.d_model)
    chain = [
        hooks.zero_ablate("subject", site="mlp_out"),
        hooks.steer(up, "subject", site="mlp_out"),
        hooks.knockout("property"),
    ]

    def edits(answer):
        first = changing("mlp_out", range(3), answer.spans["subject"], lambda x, layer: 0 * x + 1)
        second = cutting(answer.spans["property"], "zero")
        return lambda *place: (first(*place), second(*place))

    assert_close(lens.read(answers, hooks=chain), oracle.read(answers, "resid_post", edits))


def test_a_patch_on_the_prompt_applies_once_during_generation(lens, oracle, swapped):
    answers, donors = swapped
    questions = [replace(answer.question, prediction=None) for answer in answers]
    prompt, push = replace(al.Prompt.few_shot(), stop=(), max_new_tokens=4), torch.ones(lens.d_model)
    chain = [hooks.patch_question(donors=donors, layers=0), hooks.steer(push, "subject", layers=1)]
    for answer, donor in zip(lens.answer(questions, prompt=prompt, hooks=chain), donors, strict=True):
        start = len(answer.spans["prompt"])
        edit = changing("resid_post", [1], answer.spans["subject"], lambda x, layer: x + 1)
        assert list(answer.ids[start:]) == oracle.greedy(donor.ids[:start], 4, edit)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda a: hooks.patch_question(), "call it with donors="),
        (lambda a: hooks.patch_question(donors=a[:2]), "one donor per answer, not 2 for 6"),
        (lambda a: hooks.patch_question(donors={}), "has no donor for question"),
        (lambda a: hooks.patch_answer(donors=a[::-1], site="pattern"), "must have its positions"),
        (lambda a: hooks.steer(torch.ones(5)), r"a vector has shape \(32,\) or \(3, 32\)"),
        (lambda a: hooks.knockout(mode="soft"), "Unknown knockout mode 'soft'"),
        (lambda a: hooks.knockout(site="attn_scores"), "A zero knockout acts at pattern"),
        (lambda a: hooks.knockout(key="subject"), "unexpected keyword argument 'key'"),
    ],
)
def test_misuse_is_explained(lens, answers, hook, message):
    with pytest.raises(al.AnchorLensError, match=message):
        lens.read(answers, hooks=[hook(answers)])
