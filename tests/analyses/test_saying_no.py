"""The analysis finds what was planted, and nothing where nothing was. The benchmark runs more trials."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import anchor_lens as al
from anchor_lens.analyses.pathways.analysis import analyse
from anchor_lens.analyses.pathways.shards import Measured, Shard
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import MeasureSettings
from benchmarks.calibration import KNOCKOUTS, claims_on_activations, claims_two_groups

ROWS = 240


@pytest.mark.parametrize("name", KNOCKOUTS)
def test_two_groups_are_claimed_only_where_there_are_two(name):
    claimed = sum(claims_two_groups(KNOCKOUTS[name], seed, rows=400, layers=2) for seed in range(20))
    assert claimed >= 18 if name == "two real groups" else claimed <= 3


def test_a_large_meaningless_cut_passes_the_first_claim_but_not_the_second():
    tokens, truth = np.sum([claims_on_activations(seed, 2.0, 0.0, layers=1) for seed in range(20)], axis=0)
    assert tokens >= 18
    assert truth <= 3
    assert claims_on_activations(0, 0.5, 1.0) == (True, True)


def test_the_best_of_32_layers_of_noise_is_near_chance(zoo):
    answers, rng = zoo.answers("llama", 300), np.random.default_rng(0)
    arrays = {name: rng.normal(size=(32, 300, 4)) for name in ("clean", "prompt", "knockout", "random_0")}
    arrays |= {name: np.zeros((32, 300)) for name in ("knockout.attention", "random_0.attention", "refusal")}
    result = analyse(Measured([Shard(answers, arrays)], tuple(range(32)), MeasureSettings()), ProbeSettings())
    by_layer = result.curves.query("measure == 'probe_auc' and series == 'probe'")["value"]
    headline = result.overview.iloc[0]
    assert headline["auc_low"] < 0.5 < headline["auc_high"] + 0.05
    assert headline["auc"] < by_layer.max()
    assert not result.claims["supported"].any()


def planted_model(folder):
    """Channel 1 of the residual stream means "true". Known subjects send it by attention; sure answers hold it."""
    words = ["?", "A:", "Q:", "tell", "me", "about", "sure", "maybe", *(f"s{row}" for row in range(ROWS))]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="?").save_pretrained(folder)

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes)).requires_grad_(
        False
    )
    embedding, block = model.model.embed_tokens.weight, model.model.layers[0]
    embedding.normal_(0, 0.1)
    embedding[:, 0], embedding[:, 1], embedding[:, 2] = 0, 0, 1
    embedding[6] = embedding[7]
    embedding[6, 1] = 1
    embedding[8::2, 0] = 1
    for weight in block.parameters():
        weight.zero_()
    block.input_layernorm.weight.fill_(1)
    block.self_attn.v_proj.weight.copy_(torch.diag(torch.tensor([1.0, 0, 0, 1, 1, 1, 1, 0])))
    block.self_attn.o_proj.weight.copy_(0.1 * torch.eye(8))
    block.self_attn.o_proj.weight[:2, 0] = torch.tensor([0.0, 4.0])
    model.save_pretrained(folder)
    return al.Lens.load(folder)


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
@pytest.mark.parametrize("mode", ["zero", "mask"])
def test_a_planted_half_that_depends_on_the_question_is_recovered(tmp_path, mode):
    """Even rows are right because of their subject. Odd rows are right or wrong by their answer alone."""
    lens, rng = planted_model(tmp_path), np.random.default_rng(0)
    questions = [
        al.Question(
            f"tell me about s{row}",
            gold="sure" if row % 2 else "maybe",
            id=str(row),
            subject=f"s{row}",
            popularity=float(10 ** rng.normal(3 - row % 2, 0.3)),
            prediction="sure" if row % 4 == 1 else "maybe",
        )
        for row in range(ROWS)
    ]
    answers = lens.answer(questions, prompt="Q: {question} A:", grader="exact")
    result = al.analyses.pathways(lens, answers, site="resid_post", mode=mode, probe_c=1.0, refusal_prompt=None)
    rows = result.effects.query("condition == 'knockout'")
    assert set(rows.query("pathway == 'Q-Anchored'")["id"]) == {str(row) for row in range(0, ROWS, 2)}
    assert result.claims.query("claim != 'truth'")["supported"].all()
    assert result.claims.query("claim == 'truth'")["effect"].item() == pytest.approx(50, abs=3)
