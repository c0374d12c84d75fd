"""The model sees what a question needs: its passage, and the instruction that its file gives."""

import json
from dataclasses import replace

import pytest

import anchor_lens as al
from anchor_lens.core import refusals
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import DEFAULT_PROMPT, POOLED_REFUSAL_PROMPTS, PROMPTS

PASSAGE = "Tarn lies on the Ouse. Its mayor is Ada Finch."
MAYOR = al.Question("Who is the mayor of Tarn?", "Ada Finch", context=PASSAGE, prediction="Ada Finch")


def shown(lens, answer):
    return lens.tokenizer.decode(answer.ids)


def chats(tmp_path, *system_messages):
    turns = [("system", None), ("user", "Who is mayor {}?"), ("assistant", "Ada")]
    rows = [
        {"messages": [{"role": role, "content": text.format(row) if text else system} for role, text in turns]}
        for row, system in enumerate(system_messages)
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return al.load_questions(tmp_path / "chats.jsonl")


def test_a_passage_is_shown_unless_a_prompt_is_named(lens):
    with_passage, without = lens.answer([MAYOR, replace(MAYOR, context=None, id="bare")])
    assert lens.tokenizer.decode([with_passage.ids[at] for at in with_passage.spans["context"]]).strip() == PASSAGE
    assert shown(lens, without).startswith(PROMPTS["few-shot"].template.partition("{")[0])
    with pytest.warns(al.AnchorLensWarning, match="1 questions have a passage that this prompt does not show"):
        assert PASSAGE not in shown(lens, lens.answer([MAYOR], prompt="few-shot")[0])


def test_the_named_benchmarks_stay_closed_book(lens, monkeypatch):
    row = {"question": MAYOR.text, "answer": "Ada Finch", "context": [["Tarn", [PASSAGE]]]}
    monkeypatch.setattr("anchor_lens.data.readers.question_sources.load_split", lambda *_: [row])
    (question,) = al.load_questions("hotpotqa")
    assert PASSAGE not in DEFAULT_PROMPT._fill(question)[0]
    assert PASSAGE in PROMPTS["context"]._fill(question)[0]


def test_system_messages_that_differ_are_passages(tmp_path):
    questions = chats(tmp_path, "Ada is mayor.", "Ada leads the town.")
    assert [(q.context, q.instruction) for q in questions] == [("Ada is mayor.", ""), ("Ada leads the town.", "")]


def test_a_shared_system_message_opens_each_prompt(tmp_path):
    questions = chats(tmp_path, "Answer like a pirate.", "Answer like a pirate.")
    assert [question.context for question in questions] == [None, None]
    assert DEFAULT_PROMPT._fill(questions[0])[0].startswith("Answer like a pirate.\n\nAnswer each question")


@pytest.mark.parametrize("prompt", ["context", "{context} {question}", "{question} {context}"])
def test_no_span_that_we_derive_holds_position_0(lens, prompt):
    (answer,) = lens.answer([replace(MAYOR, text="Tarn has which mayor?", subject="Tarn")], prompt=prompt)
    # A field that opens the prompt loses its first token.
    for name, text in {"context": PASSAGE, "question": "Tarn has which mayor?"}.items():
        lost = answer.tokens[0] if prompt.startswith(f"{{{name}}}") else ""
        assert (lost + "".join(answer.tokens[at] for at in answer.spans[name])).strip() == text
    assert [name for name, positions in answer.spans.items() if 0 in positions] == ["prompt"]


def test_a_supplied_reply_may_be_longer_than_the_token_limit(lens):
    reply = "The mayor is Ada Finch.\nShe lives by the Ouse, and has led the town for some years."
    (answer,) = lens.answer([replace(MAYOR, prediction=reply)], prompt=replace(PROMPTS["context"], max_new_tokens=4))
    assert (answer.text, answer.grade, answer.cut_off) == (reply, "correct", False)


@pytest.mark.parametrize("choices", [(), ("Ada Finch", "Bo Lark")])
@pytest.mark.parametrize("pool", [POOLED_REFUSAL_PROMPTS, [PROMPTS["refusal"]]])
def test_the_refusal_prompt_shows_what_the_question_was_asked_with(lens, monkeypatch, pool, choices):
    asked = []

    def record(encoder: Encoder, questions, *_, **__):
        asked.extend(encoder.prompt._fill(question)[0] for question in questions)
        return ["not asked"] * len(questions)

    monkeypatch.setattr(refusals, "encode_each", record)
    (open_book,) = lens.answer([MAYOR])
    (closed_book,) = lens.answer([replace(MAYOR, closed_book=True)])
    questions = [replace(refusals.as_asked(answer), choices=choices) for answer in (open_book, closed_book)]
    refusals.ask_again(lens, questions, pool)
    assert [PASSAGE in text for text in asked] == [True, False]


@pytest.mark.wide
def test_a_real_model_answers_from_the_passage():
    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    mayors = {"Tarn": "Ada Finch", "Velm": "Bo Lark", "Orsk": "Cy Wren", "Dunmow": "Di Crane"}
    questions = [
        al.Question(f"Who is the mayor of {town}?", mayor, context=f"{town} lies on the Ouse. Its mayor is {mayor}.")
        for town, mayor in mayors.items()
    ]
    answers = lens.answer(questions)
    assert sum(answer.grade == "correct" for answer in answers) >= 2
    assert all(answer.text for answer in answers)


@pytest.mark.parametrize(("header", "cell"), [("context_answer", "Mali"), ("Passage Answer", '"[""Mali""]"')])
def test_what_a_passage_says_loads_from_a_file(tmp_path, header, cell):
    rows = (
        f"question,answer,context,{header}\nWhere is Lima?,Peru,It is in Mali.,{cell}\nWhere is Ica?,Peru,It is dry.,\n"
    )
    (tmp_path / "a.csv").write_text(rows)
    questions = al.load_questions(tmp_path / "a.csv")
    assert [(q.gold, q.context_answer) for q in questions] == [(("Peru",), "Mali"), (("Peru",), None)]
    assert questions.notes == ()
    with pytest.raises(al.AnchorLensError, match="holds 2 texts where one is needed"):
        al.load_questions([{"question": "Where?", "answer": "Peru", "context": "x", "context_answer": ["a", "b"]}])


def test_a_passages_answer_may_be_an_options_letter_even_where_the_options_are_shuffled():
    rows = [
        {
            "question": f"Where {n}?",
            "choices": ["Peru", "Mali", "Laos"],
            "answer": "A",
            "context": "x",
            "context_answer": "B",
        }
        for n in range(12)
    ]
    questions = al.load_questions(rows)
    assert len({question.choices for question in questions}) > 1
    assert {question.context_answer for question in questions} == {"Mali"}
    assert al.Question("Where?", choices=["Peru", "Mali"], context_answer="B").context_answer == "Mali"
