"""The engine under strain: rounding, threads, little memory and long replies."""

import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
import torch
import transformers

import anchor_lens as al
from anchor_lens.core.measuring import Asking, Measuring, measure
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.token_offsets import decoded_offsets
from anchor_lens.fingerprints import fingerprint
from anchor_lens.hooks import knockout
from anchor_lens.model.engine.forward import Pass
from anchor_lens.model.engine.token_tree import TokenTree
from anchor_lens.results.settings import MeasureSettings
from tests.support import families, tiny
from tests.support.oracle import assert_close, cutting

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
SHORT = al.Prompt("Q: {question}\nA:", stop=(), max_new_tokens=6)
LONG = al.Question("Where is Peru?", "here", id="long", prediction="It is far away. " * 20)


@pytest.fixture
def fresh(zoo):
    lens = al.Lens.load(zoo.folder("llama"))
    lens.check()
    return lens


@pytest.mark.wide
def test_pythia_keeps_the_fast_engine():
    check = al.Lens.load("EleutherAI/pythia-70m").check()
    assert (check.engine.split()[0], check.notes) == ("packed", ())


@pytest.mark.parametrize("family", ["mixtral", "olmoe", "qwen3_moe", "gpt_oss", "granitemoe", "deepseek_v3"])
@pytest.mark.wide
def test_experts_in_bfloat16_keep_the_fast_engine_unless_it_is_wrong(zoo, tmp_path, monkeypatch, family):
    folder = families.save_family(family, zoo.tokenizer, tmp_path)
    check = al.Lens.load(folder, dtype="bfloat16").check()
    assert (check.engine.split()[0], check.notes) == ("packed", ())
    # Without its mask, each packed example sees the others.
    monkeypatch.setattr("anchor_lens.model.engine.packing._NEVER_SEEN", 0)
    assert "is off by" in al.Lens.load(folder, dtype="bfloat16").check().notes[0]


def test_a_read_in_one_thread_never_meets_a_cut_in_another(fresh, answers):
    expected = fresh.read(answers)
    inside, finished = Event(), Event()

    @al.hook(site="resid_post")
    def linger(x, ctx):
        if not inside.is_set():
            inside.set()
            finished.wait(0.5)

    with ThreadPoolExecutor(1) as pool:
        cut = pool.submit(fresh.read, answers, hooks=[knockout(), linger()])
        inside.wait()
        meanwhile = fresh.read(answers)
        finished.set()
        assert_close(cut.result(), fresh.read(answers, hooks=[knockout()]))
    assert torch.equal(meanwhile, expected)
    assert torch.equal(fresh.read(answers), expected)


def test_many_threads_get_what_one_would(fresh, answers):
    cuts = [[], [knockout()], [knockout(mode="mask")], [al.hooks.zero_ablate("subject")]] * 4
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda hooks: fresh.read(answers, hooks=hooks), cuts))
    assert all(torch.equal(read, fresh.read(answers, hooks=hooks)) for read, hooks in zip(together, cuts, strict=True))


def test_a_long_text_goes_in_pieces_and_gives_the_same(fresh, lens, oracle):
    (answer,) = lens.answer([replace(LONG, subject="Peru")])
    fresh.runner.adapter.pass_tokens = 24
    cut = [knockout("subject", mode="mask")]
    expected = oracle.run(answer.ids, cutting(answer.spans["subject"], "mask"))
    assert_close(fresh.stream(answer, hooks=cut)[0], expected["resid_post"].transpose(0, 1))
    assert_close(fresh.logprob(answer, hooks=cut), lens.logprob(answer, hooks=cut))
    weights = [each.runner.workspace().read([answer], "pattern", "answer")[0] for each in (fresh, lens)]
    assert_close(*weights)


def test_a_long_replys_logits_never_exist_all_at_once(fresh, oracle):
    rows = []
    head = fresh.runner.adapter.network.lm_head.original_component
    head.forward = lambda x: rows.append(x.shape[-2]) or torch.nn.Linear.forward(head, x)
    (answer,) = fresh.answer([LONG])
    assert max(rows) <= 64 < len(answer.logprobs)
    logprobs = oracle.run(answer.ids)["logits"].log_softmax(dim=-1)
    assert answer.logprobs == pytest.approx(
        [float(logprobs[at - 1, answer.ids[at]]) for at in answer.spans["answer"]], abs=1e-4
    )


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "byte fallback"])
def test_offsets_take_linear_time_and_equal_those_of_whole_prefixes(name):
    if name == "byte fallback":
        pieces = ["<unk>", "▁", "▁a", "b", "▁▁", *(f"<0x{byte:02X}>" for byte in range(256))]
        tokenizer = transformers.LlamaTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}, merges=[])
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    words = np.random.default_rng(0).choice([" a", "b", "  ", "é", "東京", " 🌍", "\n", " São"], 300)
    ids = tokenizer.encode("".join(words), add_special_tokens=False)
    decoded = []

    def decode(some):
        decoded.append(len(some))
        return tokenizer.decode(some)

    offsets, whole = decoded_offsets(ids, decode), tokenizer.decode(ids)
    assert sum(decoded) < 20 * len(ids)
    for count, (start, end) in enumerate(offsets, 1):
        prefix = tokenizer.decode(ids[:count])
        assert end == len(prefix) if whole.startswith(prefix) else end == start + 1 or whole[end - 1] > "z"
    assert offsets[-1][1] == len(whole)


def limit_cache(monkeypatch, nodes):
    """Returns the sizes that the cache reaches."""
    store, sizes = TokenTree.store, []

    def limited(tree, *arguments):
        if tree._n_nodes > nodes:
            raise torch.OutOfMemoryError
        sizes.append(tree._n_nodes)
        store(tree, *arguments)

    monkeypatch.setattr(TokenTree, "store", limited)
    return sizes


@pytest.mark.parametrize("is_known", [False, True], ids=["by surprise", "from free memory"])
def test_a_cache_that_holds_part_of_a_batch_splits_it(fresh, monkeypatch, is_known):
    questions = al.load_questions("geography", limit=40)

    def work():
        encoder = Encoder(fresh.tokenizer, replace(SHORT, stop=tuple("eo")))
        return measure(
            fresh, Measuring.for_analysis(MeasureSettings(refusal_prompt=None), Asking(lambda _: encoder)), questions
        )

    with monkeypatch.context() as patch:
        sizes = limit_cache(patch, 10**9)
        fresh.answer(questions, prompt=SHORT)
        room = int(0.6 * max(sizes))
        expected, replies = work(), fresh.answer(questions, prompt=SHORT)
    limit_cache(monkeypatch, room)
    if is_known:
        monkeypatch.setattr(fresh.runner.adapter, "cache_room", lambda: room // 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        split = work()
        assert [a.ids for a in fresh.answer(questions, prompt=SHORT)] == [a.ids for a in replies]
    assert any("Out of memory" in str(warning.message) for warning in caught) != is_known
    assert [a.ids for a in split.answers] == [a.ids for a in expected.answers]
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(split.arrays[name], array, atol=1e-4)


def test_a_reply_too_long_for_the_memory_is_named_and_the_others_stay(fresh, monkeypatch):
    limit_cache(monkeypatch, 100)
    with pytest.warns(al.AnchorLensWarning, match=r"Out of memory even for .*long.* left out"):
        answers = fresh.answer([*tiny.answered_questions(3), LONG], prompt=SHORT)
    assert (len(answers), answers.excluded) == (3, {"long": "too long for the memory"})


def test_only_the_probed_layers_are_recorded_while_generating(fresh, monkeypatch):
    take, taken = Pass._take, set()
    monkeypatch.setattr(Pass, "_take", lambda self, site, layer, x: taken.add(layer) or take(self, site, layer, x))
    settings = MeasureSettings(layers=(1,), refusal_prompt=None)
    asking = Asking(lambda tokenizer: Encoder(tokenizer, SHORT))
    measure(fresh, Measuring.for_analysis(settings, asking), al.load_questions("geography", limit=3))
    assert taken == {1}


def test_the_digest_of_weights_holds_one_copy_at_a_time(monkeypatch):
    copies, alive, to_cpu = [], [], torch.Tensor.cpu

    def copied(tensor):
        alive.append(sum(copy() is not None for copy in copies))
        copies.append(weakref.ref((copy := to_cpu(tensor).clone()).untyped_storage()))
        return copy

    monkeypatch.setattr(torch.Tensor, "cpu", copied)
    fingerprint([torch.full((4,), n) for n in range(10)])
    assert len(alive) == 10 and max(alive) <= 1
