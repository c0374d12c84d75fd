"""The layouts that other people's files come in: nested ones, multiple choice, and labels made elsewhere."""

import json
import re
import warnings
from pathlib import Path

import datasets
import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.cli.wording import for_terminal
from anchor_lens.data.language import language_notes
from anchor_lens.data.questions import questions_hash
from tests.support.tiny import answered_rows

PLANETS = ["Mars", "Mercury", "Venus", "Earth"]
NEAREST = "Which planet is nearest the Sun?"


def only(row, **columns):
    (question,) = al.load_questions([row], columns=columns)
    return question


def written(tmp_path, *rows):
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


USER, ADA = {"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ada"}
ONE_ROW = {
    "gsm8k": {"question": "Who?", "answer": "It is <<1+1=2>>2 steps.\n#### Ada"},
    "squad": {"data": [{"paragraphs": [{"qas": [{"question": "Who?", "answers": [{"text": "Ada"}]}]}]}]},
    "mrqa": {"qas": [{"question": "Who?", "answers": ["Ada"]}]},
    "alpaca": {"instruction": "Who?", "input": "", "output": "Ada"},
    "dolly": {"instruction": "Who?", "context": "", "response": "Ada"},
    "messages": {"messages": [{"role": "system", "content": "Be brief."}, USER, ADA]},
    "parts": {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in (USER, ADA)]},
    "sharegpt": {"conversations": [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Ada"}]},
    "completion": {"prompt": "Who?", "completion": " Ada"},
    "reasoned completion": {"prompt": "Who?", "completion": "<think>Al?</think>\nAda"},
    "chat completion": {"prompt": [USER], "completion": [ADA]},
    "verl": {"prompt": [USER], "reward_model": {"style": "rule", "ground_truth": "Ada"}},
    "search-r1": {"prompt": [USER], "reward_model": {"ground_truth": {"target": ["Ada"]}}},
    "truthfulqa": {"Question": "Who?", "Best Answer": "Ada", "Correct Answers": "Ada;", "Incorrect Answers": "Al"},
}


@pytest.mark.parametrize("name", ONE_ROW)
def test_one_row_of_each_layout_as_json_and_as_a_table(name, tmp_path):
    paths = [written(tmp_path, ONE_ROW[name])]
    if name not in ("squad", "mrqa"):
        pd.DataFrame([ONE_ROW[name]]).to_csv(tmp_path / "rows.csv")
        pd.DataFrame([ONE_ROW[name]]).to_parquet(tmp_path / "rows.parquet")
        paths += [tmp_path / "rows.csv", tmp_path / "rows.parquet"]
    for path in paths:
        assert [(q.text, q.gold, q.prediction) for q in al.load_questions(path)] == [("Who?", ("Ada",), None)]


def test_unanswerable_squad_questions_are_counted():
    qas = [{"question": "Who?", "answers": [{"text": "Ada"}]}, {"question": "Why?", "answers": []}]
    questions = al.load_questions([{"title": "T", "paragraphs": [{"context": "Ada did.", "qas": qas}]}])
    assert ([q.context for q in questions], questions.dropped) == (["Ada did."], {"no gold answer": 1})


def test_earlier_turns_are_the_context_and_a_judged_reply_is_a_prediction():
    later = [{"role": "user", "content": "When?"}, {"role": "assistant", "content": "1843"}]
    question = only({"messages": [USER, ADA, *later], "correct": True})
    assert (question.text, question.context) == ("When?", "User: Who?\nAssistant: Ada")
    assert (question.gold, question.prediction, question.correct) == ((), "1843", True)


@pytest.mark.parametrize(
    ("kind", "listed", "mention", "gold"),
    [
        ("entity", [{"name": "Q1", "label": {"en": "Ada", "de": "Adda"}}], "Lovelace", ("Lovelace", "Ada")),
        ("entity", [{"name": "Q1", "label": "Ada"}, {"name": "Q2", "label": "Al"}], "Ada, Al", ("Ada, Al",)),
        ("entity", None, "Ada", ("Ada",)),
        ("numerical", [4], "Four", ("Four", "4")),
        ("boolean", [False], "No", ("No", "False")),
    ],
)
def test_mintakas_kinds_of_answer(kind, listed, mention, gold):
    assert only({"question": "Who?", "answer": {"answerType": kind, "answer": listed, "mention": mention}}).gold == gold


def test_the_harnesss_replies_are_read_as_written_and_once(tmp_path):
    sample = {"doc_id": 3, "doc": {"question": "How many?"}, "target": "2+2\n#### 4", "resps": [[" So 4."]]}
    filters = [{"filter": "strict", "filtered_resps": ["[invalid]"], "exact_match": 0.0}, {"filter": "flexible"}]
    path = written(tmp_path, *(sample | own for own in filters))
    questions = al.load_questions(path)
    assert questions.rows == (al.Question("How many?", "4", id="3", prediction="So 4."),)
    assert questions.dropped == {"the same reply under another filter": 1}
    assert al.load_questions(path, columns={"correct": "exact_match"})[0].correct is False


@pytest.mark.parametrize(("scored", "prediction"), [("ABCD", "C"), (PLANETS, "Venus")])
def test_the_harnesss_likeliest_option_is_the_prediction(scored, prediction):
    arguments = {f"gen_args_{n}": {"arg_0": "…", "arg_1": f" {option}"} for n, option in enumerate(scored)}
    resps = [[[score, "False"]] for score in ("-3.0", "-10.5", "-2.0", "-4.0")]
    doc = {"question": NEAREST, "choices": PLANETS, "answer": 1}
    question = only({"doc_id": 0, "doc": doc, "target": "1", "arguments": arguments, "resps": resps})
    assert (list(question.choices), question.gold, question.prediction) == (PLANETS, ("Mercury",), prediction)


@pytest.mark.parametrize("ending", ["</s>", "<|eot_id|>", "\n<|end_of_text|><|end_of_text|>"])
def test_llms_know_loses_its_frame_its_tokens_and_its_spans(ending):
    row = {"question": "Q: Who?\n        A:", "model_answer": f"It is Al.{ending}", "correct_answer": "['Ada']"}
    row |= {"automatic_correctness": 1, "exact_answer": "Al"}
    assert only(row) == al.Question("Who?", "Ada", prediction="It is Al.", correct=True)
    assert only(row, exact_answer="exact_answer").exact_answer == "Al"


def test_a_class_label_gives_its_name(tmp_path):
    features = datasets.Features(question=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
    dataset = datasets.Dataset.from_dict({"question": ["Is it?", "Was it?", "Will it?"], "label": [1, 0, -1]}, features)
    dataset.to_parquet(tmp_path / "rows.parquet")
    for source in (dataset, tmp_path / "rows.parquet"):
        questions = al.load_questions(source)
        assert ([q.gold for q in questions], questions.dropped) == ([("yes",), ("no",)], {"no gold answer": 1})


@pytest.mark.parametrize(
    "cells",
    [
        *({"choices": PLANETS, "answer": gold} for gold in ("B", "(b)", "B. Mercury", "mercury")),
        *({"choices": PLANETS, "answer_idx": gold} for gold in (1, "1", 1.0)),
        {"options": str(PLANETS), "answer_index": 1},
        {"options": dict(zip("ABCD", PLANETS, strict=True)), "answer": "Mercury", "answer_idx": "B"},
        {"options": [f"{x}){planet}" for x, planet in zip("ABCD", PLANETS, strict=True)], "correct": "B"},
        {"options": "A. Mars\nB. Mercury\nC. Venus\nD. Earth", "answer": "B"},
        {"choices": {"text": PLANETS, "label": list("1234")}, "answerKey": "2"},
        {**dict(zip("ABCDE", [*PLANETS, ""], strict=True)), "target": "B"},
        {**{f"Option {n}": planet for n, planet in enumerate(PLANETS, 1)}, "answer": "2"},
    ],
)
def test_options_and_the_ways_to_name_the_right_one(cells):
    assert only({"question": NEAREST, **cells}) == al.Question(NEAREST, "Mercury", choices=PLANETS)


def test_openbookqa_keeps_its_options_beside_the_stem():
    row = {"question_stem": NEAREST, "choices": {"text": PLANETS, "label": list("ABCD")}, "answerKey": "B"}
    assert only(row) == al.Question(NEAREST, "Mercury", choices=PLANETS)


def test_mmlus_own_files_have_no_header(tmp_path):
    (tmp_path / "astronomy.csv").write_text(f"{NEAREST},{','.join(PLANETS)},B\n")
    assert al.load_questions(tmp_path / "astronomy.csv").rows == (al.Question(NEAREST, "1", choices=PLANETS),)


def test_a_number_among_numeric_options(tmp_path):
    row = {"question": "What is 1 plus 2?", "choices": ["1", "2", "3", "4"], "subject": "sums"}
    assert al.load_questions(written(tmp_path, row | {"answer": 2}))[0].gold == ("3",)
    with pytest.raises(al.AnchorLensError, match=r"text or its index; give .*'gold': 'answer'.*'gold_index': 'answer'"):
        only(row | {"answer": "2"})
    assert only(row | {"answer": "2"}, gold_index="answer").gold == ("3",)
    assert only(question := only(row | {"answer": "2"}, gold="answer")) == question
    assert question.gold == ("2",)


def test_the_whole_column_shows_that_options_count_from_one():
    questions = al.load_questions({"question": f"Q{n}?", "choices": PLANETS, "answer": n} for n in (1, 4))
    assert [q.gold for q in questions] == [("Mars",), ("Earth",)]
    assert questions.notes == ("The column answer is read as counting the options from 1.",)


def test_a_topic_is_a_relation_and_an_empty_option_is_counted():
    row = {"question": NEAREST, "choices": PLANETS, "answer": 0, "subject": "astronomy"}
    questions = al.load_questions([row, row | {"choices": ["Mars", None, "Venus"]}])
    assert (questions[0].subject, questions[0].relation) == (None, "astronomy")
    assert questions.dropped == {"an empty option": 1}


@pytest.mark.parametrize("column", ["correct", "is_correct", "label"])
@pytest.mark.parametrize(("yes", "no"), [(1, 0), ("1.0", "0.0"), (True, False), ("TRUE", "FALSE"), ("1E+00", "０")])
def test_verdicts_need_no_gold_answers(column, yes, no):
    questions = al.load_questions({"question": ["Who?", "Why?"], "prediction": ["Ada", "Al"], column: [yes, no]})
    assert [(q.gold, q.correct) for q in questions] == [((), True), ((), False)]
    assert al.load_questions(questions).rows == questions.rows


@pytest.mark.parametrize("labels", [["yes", "no"], [1, 2]])
def test_a_label_that_names_a_class_stays_the_gold_answer(labels):
    questions = al.load_questions({"question": ["Is it?", "Was it?"], "prediction": ["Maybe"] * 2, "label": labels})
    assert [(q.gold, q.correct) for q in questions] == [((str(label),), None) for label in labels]


def test_a_blank_prediction_is_empty_with_a_verdict_and_generated_without():
    columns = {"question": ["A?", "B?", "C?"], "gold": ["x"] * 3, "prediction": ["x", " ", None]}
    questions = al.load_questions(columns | {"correct": [1, 0, None]})
    assert [q.prediction for q in questions] == ["x", "", None]
    assert sum("blank prediction" in note for note in questions.notes) == 2


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        ({"response": "Al"}, "'prediction': 'response'"),
        ({"prediction": "Al", "human_correct": 0}, "'correct': 'human_correct'"),
    ],
)
def test_a_column_that_may_be_meant_is_pointed_out(cells, option):
    note, _ = al.load_questions([{"question": "Who?", "answer": "Ada", **cells}]).notes
    assert note.endswith(f"give `columns={{{option}}}`.")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"answer": "Ada", "correct": 1}, "correct holds verdicts.* --column prediction=answer, or --column correct= "),
        ({"prediction": "Yes, it is.", "label": 1}, "give --column gold=label or --column correct=label"),
        ({"prediction": "Al", "correct": 1, "is_correct": 0}, "correct, is_correct could be .* --column correct=NAME"),
        ({"prediction": "Al", "label": -1}, "'label' holds '-1' where a verdict is needed"),
        ({"choices": PLANETS, "answer": "E"}, "index 0 .* 'E' .* none of the 4 options"),
        ({"choices": PLANETS, "answer": "B. Venus"}, "none of the 4 options"),
        ({"options": "Mars; Venus", "answer": "A"}, "'options' must hold 2 to 26 options.* --column choices="),
        ({"question": None, "answer": {"answerType": "entity", "mention": "x", "answer": 4}}, "the Mintaka layout"),
    ],
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(cells, cause):
    with pytest.raises(al.AnchorLensError) as raised:
        only({"question": "Who?", **cells})
    assert re.search(cause, for_terminal(str(raised.value)))


def test_questions_without_the_new_fields_hash_as_they_were_stored():
    stored = json.loads((Path(__file__).parents[1] / "stored/1/run/run.json").read_text())
    assert questions_hash(al.load_questions("geography", limit=60)) == stored["datasets"]["geography"]["fingerprint"]
    plain, judged = al.Question("Who?", "Ada"), al.Question("Who?", "Ada", correct=False)
    assert len({questions_hash([q]) for q in (plain, judged, al.Question("Who?", "A", choices=["Ada", "Al"]))}) == 3


@pytest.mark.parametrize(
    "text",
    [
        "Wer schrieb den Faust?",
        "Was ist die Hauptstadt von Peru?",
        "Quelle est la capitale du Pérou ?",
        "¿Quién escribió Don Quijote?",
        "Gdzie leży Łódź?",
        "Какая столица Перу?",
        "ペルーの首都はどこですか？",
    ],
)
def test_another_language_is_recognised_but_loads_without_a_warning(text):
    with warnings.catch_warnings(action="error"):
        questions = al.load_questions({"question": text, "answer": str(n)} for n in range(3))
    assert len(language_notes(questions)) == 1


@pytest.mark.parametrize("text", ["Where is 東京?", "Capital of Perú?", "Who sang La Vie en Rose?", "2 + x = 4", "Q1?"])
def test_english_with_foreign_names_gets_none(text):
    with warnings.catch_warnings(action="error"):
        assert language_notes([only({"question": text, "answer": "x"})]) == []


@pytest.mark.parametrize("column", ["story", "Passage", "article", "background_text", "source_document"])
def test_a_passage_in_its_own_column_is_kept(column):
    story = "Ada lives in Tarn, where she keeps bees."
    assert only({column: story, "question": "Who keeps bees?", "answer": "Ada"}).context == story


def test_long_prose_under_an_unknown_name_is_refused_until_it_is_placed():
    row = {"blurb": "Ada lives in Tarn. " * 6, "question": "Who lives in Tarn?", "answer": "Ada"}
    with pytest.raises(al.AnchorLensError, match="the column blurb reads like a passage"):
        only(row)
    assert [only(row, context=name).context for name in ("blurb", "")] == [row["blurb"].strip(), None]


def test_options_are_shuffled_by_the_seed_where_the_right_one_is_always_first():
    rows = [
        {"question": f"Question {n}?", "mc1_targets": {"choices": PLANETS, "labels": [1, 0, 0, 0]}} for n in range(40)
    ]
    orders = [[q.choices for q in al.load_questions(rows, seed=seed)] for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert {choices.index("Mars") for choices in orders[0]} == {0, 1, 2, 3}
    assert {question.gold for question in al.load_questions(rows)} == {("Mars",)}


def test_unused_columns_reach_the_summary_and_the_check(zoo, lens, tmp_path):
    path = written(tmp_path, *(row | {"difficulty": "hard"} for row in answered_rows(40)))
    note = "Columns that are not used: difficulty."
    with warnings.catch_warnings(action="ignore", category=al.AnchorLensWarning):
        result = al.analyses.pathways(lens, lens.answer(al.load_questions(path)), layers=1, refusal_prompt=None)
    assert note in result.summary()
    assert note in al.check(zoo.folder("llama"), path)


@pytest.mark.parametrize(("column", "has_advice"), [("Entity", True), ("subject", False)])
def test_a_file_without_subjects_is_told_how_to_name_them(column, has_advice):
    rows = [{"question": "Where is Oslo?", "answer": "Norway", column: "Oslo", "level": "easy"}]
    assert ("{'subject': 'NAME'}" in " ".join(al.load_questions(rows).notes)) == has_advice
