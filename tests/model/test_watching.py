"""Generations that are watched, stopped, steered and sampled."""

import random
import threading
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch

import anchor_lens as al
from anchor_lens.data.encoder import Encoder
from anchor_lens.model.engine.adapters import Adapter
from tests.support.oracle import assert_close, assert_differs
from tests.support.tiny import geography

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
PROMPT = al.Prompt("Q: {question}\nA:", stop=(), max_new_tokens=20)
QUESTIONS = geography(6)


def reply_ids(answer):
    return list(answer.ids[len(answer.spans["prompt"]) :])


def watched(generation):
    """By row, its tokens, their log-probabilities and their activations."""
    seen = defaultdict(list)
    for step in generation:
        for row, *values in zip(step.rows.tolist(), step.tokens.tolist(), step.logprobs, step.activations, strict=True):
            seen[row].append(values)
    return {row: list(zip(*values, strict=True)) for row, values in seen.items()}


def assert_same(ours, theirs):
    assert [(a.id, a.ids, a.text, a.grade, a.spans) for a in ours] == [
        (a.id, a.ids, a.text, a.grade, a.spans) for a in theirs
    ]
    for one, other in zip(ours, theirs, strict=True):
        assert one.logprobs == pytest.approx(other.logprobs, abs=1e-4)


def check_steps(lens, prompt=PROMPT, **options):
    generation = lens.generate(QUESTIONS, prompt=prompt, site="mlp_out", layers=[0, 2], **options)
    seen = watched(generation)
    assert_same(generation.answers, lens.answer(QUESTIONS, prompt=prompt, **options))
    for row, answer in enumerate(generation.answers):
        tokens, logprobs, activations = seen[row]
        n_kept = len(reply_ids(answer))  # white space after the answer is dropped from it
        assert list(tokens[:n_kept]) == reply_ids(answer)
        assert torch.stack(logprobs[:n_kept]).tolist() == pytest.approx(answer.logprobs, abs=1e-5)
        (stream,) = lens.stream([answer], "mlp_out", layers=[0, 2], hooks=options.get("hooks", ()))
        assert_close(torch.stack(activations[:n_kept]), stream[-n_kept:])
    return generation.answers


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral"])
def test_watched_answers_and_their_activations_are_those_of_answer_and_stream(zoo, family):
    answers = check_steps(zoo.lens(family))
    assert max(len(reply_ids(answer)) for answer in answers) > 16
    assert answers.dataset == "geography"


def test_a_token_that_ends_the_reply_is_shown_if_the_answer_keeps_it(lens):
    first = lens.answer(QUESTIONS[0], prompt=PROMPT)[0]
    token = next(token for token in first.tokens[len(first.spans["prompt"]) + 1 :] if len(token.strip()) > 2)
    answer = check_steps(lens, replace(PROMPT, stop=token[-2:]))[0]
    assert answer.tokens[-1] == token and not answer.cut_off


def test_rows_that_wait_for_memory_are_shown_each_token_once(lens, monkeypatch):
    monkeypatch.setattr(Adapter, "cache_room", lambda _: 90)
    check_steps(lens)


def test_stopping_one_row_changes_no_other(lens, tmp_path):
    generation = lens.generate(QUESTIONS, prompt=PROMPT)
    for number, step in enumerate(generation, 1):
        assert (2 in step.rows) == (number <= 3)
        step.stop((step.rows == 2) & (number == 3))
    ours, plain = list(generation.answers), list(lens.answer(QUESTIONS, prompt=PROMPT))
    stopped, whole = ours.pop(2), plain.pop(2)
    assert_same(ours, plain)
    assert (stopped.grade, reply_ids(stopped)) == ("stopped", reply_ids(whole)[:3])

    segments = generation.answers.segments(lambda answer: [(0, len(answer.text))])
    assert segments.excluded[f"{stopped.id}#s1"] == "the last segment of a reply that was stopped"
    generation.answers.save(tmp_path)
    assert al.Answers.load(tmp_path).regrade(lambda *_: False)[2].grade == "stopped"


def test_a_stopped_answer_is_never_counted_as_wrong(lens):
    generation = lens.generate(geography(44), prompt=replace(PROMPT, stop="e"), grader=lambda *_: True)
    for step in generation:
        step.stop(step.rows % 2 == 0)
    answers = generation.answers.without(lambda answer: None if answer.grade in ("correct", "stopped") else "other")
    overview = al.analyses.refusals(lens, answers, refusal_prompt=replace(PROMPT, max_new_tokens=1)).overview
    assert overview["accuracy"].item() == 100 and overview["ungradable"].item() > 10


def test_leaving_early_keeps_the_answers_so_far_and_the_loop_can_go_on(lens):
    generation = lens.generate(QUESTIONS, prompt=PROMPT)
    with pytest.raises(KeyError):
        for number, _ in enumerate(generation, 1):
            if number == 4:
                raise KeyError
    plain = lens.answer(QUESTIONS, prompt=PROMPT)
    assert {answer.grade for answer in generation.answers} == {"stopped"}
    assert [reply_ids(answer) for answer in generation.answers] == [reply_ids(answer)[:4] for answer in plain]
    list(generation)
    assert_same(generation.answers, plain)


def test_an_error_in_a_pass_keeps_finished_batches_and_counts_the_rest(lens, monkeypatch):
    monkeypatch.setattr(
        lens.runner, "question_batches", lambda rows, _: [list(rows[:2]), list(rows[2:4]), list(rows[4:])]
    )

    @al.hook(touches="generating")
    def failing(x, ctx):
        example = ctx.examples[0]
        if example.id == QUESTIONS[2].id and len(example.ids) == len(example.spans["prompt"]) + 5:
            raise KeyError

    generation = lens.generate(QUESTIONS, prompt=PROMPT, hooks=[failing])
    with pytest.raises(KeyError):
        list(generation)
    with pytest.raises(al.AnchorLensError, match="cannot go on"):
        next(generation)
    with pytest.warns(al.AnchorLensWarning, match="2 questions were skipped: the generation was left"):
        answers = generation.answers
    assert_same(answers[:2], lens.answer(QUESTIONS[:2], prompt=PROMPT))
    assert [(answer.grade, len(reply_ids(answer))) for answer in answers[2:]] == [("stopped", 4)] * 2


def test_the_loops_body_can_use_the_lens_from_any_thread_without_the_hooks(lens, answers):
    expected = lens.read(answers[:1])
    push = al.hooks.steer(torch.ones(lens.d_model), at="generating")
    generation = lens.generate(QUESTIONS, prompt=replace(PROMPT, max_new_tokens=3), hooks=[push])
    read = []
    for _ in generation:
        thread = threading.Thread(target=lambda: read.append(lens.read(answers[:1])))
        thread.start()
        thread.join(timeout=60)
    assert len(read) == 3 and all(torch.equal(each, expected) for each in read)
    assert_same(generation.answers, lens.answer(QUESTIONS, prompt=replace(PROMPT, max_new_tokens=3), hooks=[push]))


def test_rows_are_places_in_the_input(lens):
    questions = [al.Question("word " * 400), replace(QUESTIONS[0], prediction="Peru"), QUESTIONS[1], QUESTIONS[1]]
    generation = lens.generate(questions, prompt=PROMPT)
    assert next(generation).rows.tolist() == [2, 3]
    list(generation)
    assert_same(generation.answers, lens.answer(questions, prompt=PROMPT))
    assert list(generation.answers.excluded.values()) == ["longer than the model's context"]
    assert_same(lens.generate(questions, prompt=PROMPT).answers, generation.answers)


def test_mistakes_are_explained(lens):
    generation = lens.generate(QUESTIONS, prompt=PROMPT)
    step = next(generation)
    for wrong in ([0, 1, 0, 0, 0, 0], [True]):
        with pytest.raises(al.AnchorLensError, match="a truth value for each of the step's 6 rows"):
            step.stop(wrong)
    with pytest.raises(al.AnchorLensError, match="ask for them"):
        _ = step.activations
    next(generation)
    with pytest.raises(al.AnchorLensError, match="This step is over"):
        step.stop()
    with pytest.raises(al.AnchorLensError, match="also give a site"):
        lens.generate(QUESTIONS, layers=1)
    with pytest.raises(al.AnchorLensError, match="A temperature is"):
        lens.answer(QUESTIONS, temperature=-1.0)
    patch = al.hooks.patch_span("generating", donors=list(lens.answer(QUESTIONS, prompt=PROMPT)))
    with pytest.raises(al.AnchorLensError, match="grows while a reply is written"):
        lens.answer(QUESTIONS, prompt=PROMPT, hooks=[patch])


def test_steered_tokens_are_those_of_a_plain_loop_from_the_first_on(lens, oracle):
    direction = 3 * torch.randn(lens.d_model, generator=torch.Generator().manual_seed(0))
    steered = check_steps(lens, hooks=[al.hooks.steer(direction, at="generating", layers=1)])
    plain = lens.answer(QUESTIONS, prompt=PROMPT)
    assert any(reply_ids(one)[0] != reply_ids(other)[0] for one, other in zip(steered, plain, strict=True))
    for answer in steered[:3]:
        length = len(answer.spans["prompt"])

        def push(site, layer, x, length=length):
            if (site, layer) == ("resid_post", 1):
                x[length - 1 :] += direction

        assert reply_ids(answer) == oracle.greedy(answer.ids[:length], len(reply_ids(answer)), push)
    assert_differs(lens.read(steered, at="generating", pool="first"), lens.read(steered, at="generating"))


def test_a_logging_hook_can_tell_the_trial_from_the_real_passes(lens):
    seen = {False: [], True: []}

    @al.hook(site="resid_post", touches="generating")
    def log(x, ctx):
        for example, positions in zip(ctx.examples, ctx.positions, strict=True):
            seen[ctx.is_trial] += [example.ids[position] for position in positions.tolist() if position >= 0]

    generation = lens.generate(QUESTIONS[0], prompt=PROMPT, hooks=[log(layers=0)])
    tokens = [step.tokens.item() for step in generation]
    (answer,) = generation.answers
    assert seen[False] == [answer.ids[answer.spans["prompt"][-1]], *tokens]
    assert seen[True]


def test_a_sample_depends_on_its_seed_and_question_alone(lens, tmp_path):
    def sampled(questions, seed=0):
        return [answer.ids for answer in lens.answer(questions, prompt=PROMPT, temperature=1.5, seed=seed)]

    all_together = sampled(QUESTIONS)
    assert sampled(QUESTIONS[::-2]) == all_together[::-2]
    assert not set(sampled(QUESTIONS, seed=1)) & set(all_together)
    twice = sampled([QUESTIONS[0]] * 2)
    assert twice[0] == all_together[0] != twice[1]

    check_steps(lens, temperature=np.float64(1.5), seed=3).save(tmp_path)
    assert {"temperature": 1.5, "seed": 3}.items() <= al.Answers.load(tmp_path).methods.items()


def test_tokens_are_sampled_with_their_tempered_probabilities(lens, oracle):
    generation = lens.generate([QUESTIONS[0]] * 600, prompt=PROMPT, temperature=0.3)
    tokens = []
    for step in generation:
        tokens += step.tokens.tolist()
        step.stop()
    answer = generation.answers[0]
    expected = (oracle.run(answer.ids[: len(answer.spans["prompt"])])["logits"][-1] / 0.3).softmax(dim=-1)
    likeliest = expected.topk(3)
    assert [tokens.count(token) / 600 for token in likeliest.indices] == pytest.approx(
        likeliest.values.tolist(), abs=0.06
    )
    assert likeliest.values[0] > 0.1


def test_looking_only_at_a_replys_end_finds_the_same_stop(zoo):
    pieces = [
        "\n",
        "\n",
        " Paris",
        " is",
        ".",
        "Q:",
        "A:",
        "<think>",
        "</think>",
        "<answer>",
        "</answer>",
        "</s>",
        "END",
    ]
    pieces += [" and so on" * 12] * 3
    encoder = Encoder(zoo.tokenizer, al.Prompt("{question}", stop=("\n", "END")))
    chance = random.Random(0)
    for _ in range(60):
        ids = zoo.tokenizer("".join(chance.choices(pieces, k=6)), add_special_tokens=False)["input_ids"]
        for length in range(1, len(ids) + 1):
            is_stopped = encoder.reply(ids[:length]).stopped
            assert encoder.has_just_stopped(ids[:length]) == is_stopped
            if is_stopped:
                break
