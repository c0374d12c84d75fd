"""A real HookedTransformer, which only TransformerLens 3 has. `make test-tl3` runs this."""

from importlib.metadata import version

import numpy as np
import pytest
import transformer_lens

import anchor_lens as al
from anchor_lens.analyses.built_in import built_in_experiments
from anchor_lens.hooks import knockout, patch_answer, swap_questions
from tests.support.oracle import Oracle, assert_close, cutting
from tests.support.tiny import answered_questions, answered_rows

pytestmark = [
    pytest.mark.skipif(not version("transformer-lens").startswith("3."), reason="needs TransformerLens 3"),
    pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning"),
]
GPT2 = "openai-community/gpt2"
SETTINGS = {"layers": [1, 4], "refusal_prompt": None}
PROMPT = "Q: {question}\nA:"


@pytest.fixture(scope="module")
def bridge():
    return al.Lens.load(GPT2, device="cpu")


@pytest.fixture(scope="module")
def hooked():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def load(method):
        parts = {
            "hf_model": AutoModelForCausalLM.from_pretrained(GPT2),
            "tokenizer": AutoTokenizer.from_pretrained(GPT2),
        }
        return al.Lens(method("gpt2", device="cpu", **parts))

    kind = transformer_lens.HookedTransformer
    return {"raw": load(kind.from_pretrained_no_processing), "processed": load(kind.from_pretrained)}


@pytest.fixture(scope="module")
def analysed(hooked, bridge):
    answers = bridge.answer(answered_questions(40), prompt=PROMPT)
    lenses = {**hooked, "bridge": bridge}
    return {name: al.analyses.pathways(lens, answers, **SETTINGS) for name, lens in lenses.items()}


def test_it_generates_and_reads_as_the_bridge_and_the_oracle_do(hooked, bridge):
    questions, prompt = al.load_questions("geography", limit=3), al.Prompt(PROMPT, stop=(), max_new_tokens=3)
    answers, oracle = hooked["raw"].answer(questions, prompt=prompt), Oracle(GPT2)
    for other in (bridge, hooked["processed"]):
        assert [a.ids for a in answers] == [a.ids for a in other.answer(questions, prompt=prompt)]
    answers = [answer.with_spans(exact_answer=answer.spans["answer"]) for answer in answers]  # they are cut off
    for mode in ("zero", "mask"):
        expected = oracle.read(answers, "mlp_out", lambda a, m=mode: cutting(a.spans["exact_question"], m))
        assert_close(hooked["raw"].read(answers, "mlp_out", hooks=[knockout(mode=mode)]), expected)


def test_patching_the_middle_of_a_block_agrees_with_the_bridge(hooked, bridge):
    answers = bridge.answer(answered_questions(12), prompt=PROMPT)
    pairs = [(a, donor) for a, donor in zip(answers, swap_questions(answers), strict=True) if donor]
    answers, donors = map(list, zip(*pairs, strict=True))
    hooks = [patch_answer(donors=donors, site="resid_mid", layers=2)]
    assert_close(hooked["raw"].read(answers, hooks=hooks), bridge.read(answers, hooks=hooks))


def test_without_weight_processing_the_curves_are_the_bridges(analysed):
    for table, column in (("curves", "value"), ("effects", "p"), ("effects", "p_clean")):
        ours, theirs = (getattr(analysed[name], table)[column] for name in ("raw", "bridge"))
        assert ours.notna().any()
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", built_in_experiments())
def test_every_experiment_runs_and_agrees_with_the_bridge(hooked, bridge, analysed, name):
    options = (
        {"probe_layer": 1, "limit": 2} if name in ("saliency", "activation_patching") or "knockout" in name else {}
    )
    lenses = {**hooked, "bridge": bridge}
    if name == "restated_subject":
        rows = [row | {"prediction": f"For {row['subject']} it is {row['prediction']}."} for row in answered_rows(20)]
        answers = bridge.answer(al.load_questions(rows, name="sentences"), prompt=PROMPT)
        analysed = {k: al.analyses.pathways(lens, answers, **SETTINGS) for k, lens in lenses.items()}
    effects = {k: getattr(al.analyses, name)(lenses[k], analysed[k], **options).effects for k in lenses}
    numbers = {kind: table.select_dtypes("float") for kind, table in effects.items()}
    np.testing.assert_allclose(numbers["raw"], numbers["bridge"], rtol=1e-2, atol=1e-3)
    # Processed weights give other activations, but the same rows, each beside its own analysis's clean verdict.
    processed, result = effects["processed"], analysed["processed"]
    assert set(processed["condition"]) == set(effects["bridge"]["condition"])
    rows = [[answer.id for answer in result.examples].index(id_) for id_ in processed["id"]]
    columns = [result.layers.index(layer) for layer in processed["layer"]]
    np.testing.assert_allclose(processed["logit_clean"], result.clean[rows, columns], atol=1e-6)


def test_detection_agrees_with_the_bridge(hooked, bridge):
    answers, options = bridge.answer(answered_questions(24), prompt=PROMPT), {"layers": 0, "splits": 1, "folds": 4}
    ours, theirs = (
        al.analyses.detection(lens, answers, prompt=PROMPT, costly="reweighting", **options).detection_scores
        for lens in (hooked["raw"], bridge)
    )
    kept = ours["method"].isin(["probe", "reweighting", "min_logit"])
    np.testing.assert_allclose(ours["probability"][kept], theirs["probability"][kept], atol=1e-2)


def test_probes_refuse_another_weight_processing(hooked, analysed):
    with pytest.raises(al.AnchorLensError, match="weight processing"):
        al.analyses.answer_only(hooked["processed"], analysed["raw"])
