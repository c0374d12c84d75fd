"""Every family, built tiny, against its stock `transformers` model."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import anchor_lens as al
from anchor_lens.hooks import knockout
from anchor_lens.hooks.sites import SITES
from anchor_lens.model import loading
from tests.support import families, tiny
from tests.support.oracle import assert_close, assert_differs

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
PLACES = ("Peru", "Papua New Guinea", "Saint Vincent and the Grenadines")
SHORT = al.Prompt("Q: {question}\nA:", stop=(), max_new_tokens=3)


def texts(lens):
    return [
        lens.encode(f"Answer in a few words. What is the capital of {place}? It is", " Lima", spans={"subject": place})
        for place in PLACES
    ]


def stock_run(model, ids, mode=None, keys=()):
    """Logits and the streams before each block. A cut is made around torch's softmax, and `hide` by a mask."""
    softmax, count = torch.nn.functional.softmax, len(ids)
    shown = torch.tensor([at not in keys for at in range(count)])
    cut = ~shown & torch.ones(count, count, dtype=torch.bool).tril(-1)

    def cutting(x, *arguments, **options):
        if x.ndim < 3 or x.shape[-2] != count or x.shape[-1] < count:  # a router's, and not attention's
            return softmax(x, *arguments, **options)
        edges = torch.nn.functional.pad(cut, (0, x.shape[-1] - count))
        weights = softmax(x.masked_fill(edges, -torch.inf) if mode == "mask" else x, *arguments, **options)
        return weights.masked_fill(edges, 0) if mode == "zero" else weights

    with torch.no_grad(), patch("torch.nn.functional.softmax", cutting):
        # Two rows, since older hybrids ignore the mask of a single one.
        mask = (shown if mode == "hide" else torch.ones(count)).long().repeat(2, 1)
        output = model(torch.tensor([ids] * 2), attention_mask=mask, output_hidden_states=True, use_cache=False)
    streams = [stream.reshape(-1, count, stream.shape[-1])[0] for stream in output.hidden_states[1:4]]
    return output.logits[0].log_softmax(dim=-1), torch.stack(streams, dim=1)


@pytest.mark.parametrize("family", [*families.FAMILIES, *families.WRAPPERS])
@pytest.mark.wide
def test_reads_cuts_and_answers_equal_the_stock_model(zoo, tmp_path, family):
    folder = families.save_family(family, zoo.tokenizer, tmp_path)
    stock = families.stock_class(families.config_of(family)).from_pretrained(folder, attn_implementation="eager")
    lens = al.Lens.load(folder)
    assert f"`{family}`" in families.documented()[families.treatment(lens)]
    examples = texts(lens)
    assert len(examples[-1].ids) > families.SMALL["sliding_window"]
    for mode in (None, "zero", "mask", "hide"):
        hooks, real = (
            [knockout("subject", mode=mode)] if mode else [],
            "hide" if mode and lens.runner.adapter.mixers else mode,
        )
        streams, logprobs = (
            lens.stream(examples, "resid_pre", layers=[1, 2, 3], hooks=hooks),
            lens.logprob(examples, hooks=hooks),
        )
        for example, stream, logprob in zip(examples, streams, logprobs, strict=True):
            # On other models a padding mask also moves positions, so `hide` is held to `mask`, after the span.
            plain = real == "hide" and not lens.runner.adapter.mixers
            expected, states = stock_run(stock, example.ids, "mask" if plain else real, example.spans["subject"])
            start = example.spans["subject"][-1] + 1 if plain else 0
            assert_close(stream[start:], states[start:])
            assert float(logprob) == pytest.approx(
                float(sum(expected[at - 1, example.ids[at]] for at in example.spans["answer"])), abs=2e-4
            )
    assert lens.check().notes == () or "Packed" not in families.treatment(lens)
    logits = lens.unembed(lens.stream(examples[0], "resid_post", layers=3)[0])[:, 0]
    assert_close(logits.log_softmax(dim=-1), stock_run(stock, examples[0].ids)[0])
    assert_differs(streams[0], lens.stream(examples[:1], "resid_pre", layers=[1, 2, 3])[0])
    for answer in lens.answer([f"Where is {place}?" for place in PLACES], prompt=SHORT):
        start = len(answer.spans["prompt"])
        assert stock_run(stock, answer.ids)[0][start - 1 : -1].argmax(dim=1).tolist() == list(answer.ids[start:])

    # Without most of TransformerLens's wrappers, each site still is what TransformerLens means by it.
    watching = [("blocks.0.hook_resid_pre", lambda x, hook: None)]
    for site in SITES.keys() - {"attn_scores", "pattern"}:
        try:
            whole = lens.read(examples[:2], site, layers=1, hooks=[*watching, knockout("subject")])
        except al.AnchorLensError:
            assert site not in ("resid_pre", "resid_post")
        else:
            assert_close(lens.read(examples[:2], site, layers=1, hooks=[knockout("subject")]), whole)


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text"])
@pytest.mark.wide
def test_on_a_hybrid_the_cut_is_hide_and_is_airtight(zoo, tmp_path, family):
    lens = al.Lens.load(families.save_family(family, zoo.tokenizer, tmp_path))
    original = texts(lens)[1]
    ids = tuple(300 + at if at in original.spans["subject"] else token for at, token in enumerate(original.ids))
    pair = [original, replace(original, ids=ids)]
    assert_differs(*lens.read(pair))
    assert_close(*lens.read(pair, hooks=[knockout("subject")]), tolerance=1e-5)
    assert lens.attention(pair).isnan().flatten(2).all(dim=2)[0].tolist() == [True, False, True, False]
    with pytest.raises(al.AnchorLensError, match="only some queries"):
        lens.read(pair, hooks=[knockout("subject", queries="answer")])

    result = al.analyses.pathways(lens, lens.answer(tiny.answered_questions(24)), refusal_prompt=None, layers=[0, 3])
    assert "use the mode hide" in result.summary()
    assert (result.knocked_out != result.clean)[:, 1].all()
    assert len(al.analyses.saliency(lens, result, limit=1).effects) == 1


@pytest.mark.wide
def test_a_gemma_3n_checkpoint_is_used_as_its_text_model(zoo, tmp_path):
    text = al.Lens.load(families.save_family("gemma3n_text", zoo.tokenizer, tmp_path / "text"))
    weights = {
        n.replace("model.", "model.language_model.", 1): w
        for n, w in load_file(tmp_path / "text/model.safetensors").items()
    }
    whole = transformers.Gemma3nConfig(
        text_config=families.config_of("gemma3n_text"), architectures=["Gemma3nForConditionalGeneration"]
    )
    for part in (whole, zoo.tokenizer):
        part.save_pretrained(tmp_path / "whole")
    save_file(weights | {"model.vision_tower.stem.weight": torch.zeros(1)}, tmp_path / "whole/model.safetensors")
    assert_close(al.Lens.load(tmp_path / "whole").read(texts(text)), text.read(texts(text)))


@pytest.mark.wide
def test_a_mistral_3_wrapper_takes_an_adapter_and_a_dtype(zoo, tmp_path, monkeypatch):
    import peft

    stock = transformers.AutoModelForImageTextToText.from_pretrained(
        families.save_family("mistral3", zoo.tokenizer, tmp_path / "base")
    )
    tuned = peft.get_peft_model(stock, peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path / "adapter")
    for lens in (al.Lens.load(tmp_path / "adapter"), al.Lens(tuned)):
        example = texts(lens)[0]
        assert_close(lens.stream(example, "resid_pre", layers=[1, 2, 3])[0], stock_run(tuned, example.ids)[1])
    for free, dtype in ((10**9, torch.float32), (10**5, torch.bfloat16)):
        monkeypatch.setattr(loading, "free_bytes", lambda _, free=free: free)
        assert loading._choose_dtype(stock.config, torch.device("cuda"), False) == dtype


@pytest.mark.parametrize("family", ["opt", "gptj", "llama4_text"])
def test_a_plain_hook_on_the_pattern_takes_effect_where_the_bridge_would_call_it_too_late(zoo, tmp_path, family):
    lens = al.Lens.load(families.save_family(family, zoo.tokenizer, tmp_path))
    example = texts(lens)[0]
    key = example.spans["subject"][0]

    def cut(x, hook):
        x[..., key + 1 :, key] = 0

    typed = lens.read(example, hooks=[knockout(al.span("subject").first())])
    assert_close(lens.read(example, hooks=[(lambda name: name.endswith("hook_pattern"), cut)]), typed)
    assert_differs(lens.read(example), typed)


def test_a_hidden_token_with_nothing_else_in_sight_sees_only_itself(lens, answers):
    weights = lens.attention(answers, "question", hooks=[knockout("prompt", mode="hide")])
    assert [
        own[..., answer.spans["question"][-1]].min().item() for own, answer in zip(weights, answers, strict=True)
    ] == [1] * 6
