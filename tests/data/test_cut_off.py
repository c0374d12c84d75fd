"""A reply that the token limit cuts off is graded by its finished part, and counted apart if that has no answer."""

from dataclasses import replace

import pytest

import anchor_lens as al
from anchor_lens.core.description import describe_answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import PROMPTS

CAPITAL = al.Question("What is the capital of France?", "Paris", subject="France")
SUM = al.Question("Tom has 3 boxes of 4 pens, and loses 2. How many pens has he?", "12")
PLANET = al.Question("Which planet is red?", "Mars", choices=("Venus", "Mars", "Saturn"))


def cut_off(tokenizer, question, reply, prompt="few-shot"):
    encoder = Encoder(tokenizer, PROMPTS[prompt])
    generated = tokenizer.encode(f" {reply}", add_special_tokens=False)
    scores = [0.0] * len(generated)
    return encoder.answer(encoder.encode(question), generated, scores, scores, False, al.grade)


@pytest.mark.parametrize("prompt", ["few-shot", "chat", "sentences"])
@pytest.mark.parametrize(
    ("question", "reply", "grade"),
    [
        (CAPITAL, "Paris. It is located in the", "correct"),
        (CAPITAL, "The capital of France is Paris, which lies on the", "correct"),
        (CAPITAL, "Lyon. It is some way from Paris and the", "incorrect"),
        (CAPITAL, "I don't know. You could look in an", "abstained"),
        (CAPITAL, "I am not sure. But it may be", "truncated"),
        (CAPITAL, "The capital of France is the city of", "truncated"),
        (CAPITAL, "That is a good question. Let me think. The", "truncated"),
        (SUM, "He starts with 3 * 4 = 12 pens. Then he", "truncated"),
        (PLANET, "B. Mars, because its soil is full of", "correct"),
        (PLANET, "Let us go through them one by", "truncated"),
    ],
)
def test_the_finished_part_is_graded(zoo, prompt, question, reply, grade):
    answer = cut_off(zoo.tokenizer, question, reply, prompt)
    assert (answer.grade, answer.cut_off) == (grade, True)
    assert al.Answers((answer,)).regrade("lexical")[0].grade == grade


def test_accuracy_leaves_out_what_cannot_be_graded_but_not_refusals(zoo):
    replies = ["Paris. It is in the", "Lyon. It is in the", "I don't know. Ask a", "The capital of"]
    rows = [cut_off(zoo.tokenizer, replace(CAPITAL, id=reply), reply) for reply in replies]
    described = describe_answers(al.Answers(tuple(rows)), None)
    assert described.overview[["correct", "answered", "ungradable"]].iloc[0].tolist() == [1, 3, 1]
    assert "could not be graded, and count neither as right nor as wrong: 1\n" in described.summary()


def test_a_supplied_reply_that_ends_inside_its_reasoning_is_no_answer(lens):
    unfinished = replace(CAPITAL, prediction="<think>It might be Paris. Or is it")
    assert lens.answer([unfinished])[0].grade == "truncated"
    finished = replace(CAPITAL, prediction="<think>It might be Lyon.</think>Paris")
    assert lens.answer([finished])[0].grade == "correct"
