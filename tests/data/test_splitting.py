"""Where a reply's items and sentences lie, how an item is graded, and which rows are related."""

import gzip
import runpy
from pathlib import Path

import pytest

import anchor_lens as al
from anchor_lens.data.grading.items import grade_item
from anchor_lens.data.splitting import split_items, split_sentences
from anchor_lens.probes.folds import related_groups

QUESTION = al.Question("Name some places in Tarn.", ["Pride and Prejudice"], subject="Tarn")


def kept(text, pieces):
    return [text[piece.start : piece.end] for piece in pieces if not piece.left_out]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("Paris, Lyon and Nice.", ["Paris", "Lyon", "Nice"]),
        ("Croatia, Serbia, Bosnia and Herzegovina", ["Croatia", "Serbia", "Bosnia and Herzegovina"]),
        ("Washington, D.C., Austin, TX, and St. Louis.", ["Washington, D.C.", "Austin, TX", "St. Louis"]),
        ("Emma, Pride and Prejudice", ["Emma", "Pride and Prejudice"]),
        ("Go, JS, TX, CA", ["Go", "JS", "TX", "CA"]),
        ("Some:\n\n1. **Paris** - big\n2. Lyon, France (old, too)\n\nEnjoy, friend.", ["Paris", "Lyon, France"]),
        ("1. Paris 2. Lyon and 3. Nice", ["Paris", "Lyon", "Nice"]),
        ("- Sault Ste. Marie\r\n- 東京 😀", ["Sault Ste. Marie", "東京 😀"]),
        ("Paris\nLyon", ["Paris", "Lyon"]),
        ("Paris; Lyon, France; etc.", ["Paris", "Lyon, France"]),
        ("The cities are Paris, Lyon. These are big.", ["Paris", "Lyon"]),
        ("2, 7.5, 1,000", ["2", "7.5", "1,000"]),
    ],
)
def test_items(text, items):
    assert kept(text, split_items(text, QUESTION, False)) == items


def test_repeats_echoes_and_a_last_piece_are_left_out_with_their_reasons():
    reasons = [piece.left_out for piece in split_items("Lyon, Tarn, lyon, Nice, Mar", QUESTION, True)]
    assert [reason and reason.split()[-1] for reason in reasons] == [None, "subject", "given", None, "off"]
    assert kept("Lyon, Nice,", split_items("Lyon, Nice,", QUESTION, True)) == ["Lyon", "Nice"]


@pytest.mark.parametrize(
    "sentences",
    [
        ["1. Dr. Who lives in Washington, D.C.", "He is old.", "2. Next 😀 one."],
        ["Zoë went to the U.S. in 1802.", "It cost $3.50 (see p. 4).", "J. K. Rowling wrote it."],
        ["東京は首都です。", "大阪は違う。"],
    ],
)
@pytest.mark.parametrize("gap", [" ", "\n", "\r\n\r\n---\n"])
def test_sentences(sentences, gap):
    text = gap.join(sentences)
    assert kept(text, split_sentences(text, False)) == sentences
    for ending in ("And then", "Then Dr.", "3."):
        assert kept(text, split_sentences(f"{text}\n{ending}", True)) == sentences


LONG_LIST = ["Saint John's", "São Paulo", "San Marcos Sierra", "Northfield", *(f"Town {n}" for n in range(200))]


@pytest.mark.parametrize(
    ("item", "gold", "grade"),
    [
        ("St. Johns", LONG_LIST, "correct"),
        ("sao paulo, Brazil", LONG_LIST, "correct"),
        ("San Marcos", LONG_LIST, "ungraded"),
        ("Northfeld", LONG_LIST, "ungraded"),
        ("New Northfield", LONG_LIST, "incorrect"),
        ("I don't know", LONG_LIST, "abstained"),
        ("the Netherlands", ["Netherlands", "France"], "correct"),
        ("South Sudan", ["Sudan", "Niger"], "incorrect"),
        ("Nigeria", ["Sudan", "Niger"], "incorrect"),
    ],
)
def test_an_item_is_graded_by_the_gold_list(item, gold, grade):
    assert grade_item(item, gold, "Name some places.") == grade


def n_groups(*questions):
    return len(set(related_groups(questions)))


def test_replies_to_one_passage_are_related_and_those_to_one_instruction_are_not():
    assert n_groups(al.Question("Who?", context="Tarn is old."), al.Question("When?", context="Tarn is  old.")) == 1
    for instruction, count in (("Summarise this article", 2), ("Write a headline.", 8)):
        articles = [al.Question(instruction, context=f"Article {number}.") for number in range(count)]
        assert n_groups(*articles, *articles) == count


def test_one_question_stays_together_under_any_passages():
    assert n_groups(*(al.Question("Who wrote Dune?", context=passage) for passage in ("One.", "Two.", None))) == 1
    assert n_groups(*(al.Question("Who wrote Dune?", "Herbert", context=f"Passage {n}.") for n in range(20))) == 1


@pytest.mark.wide
def test_the_built_in_lists_are_the_scripts_output_and_can_be_checked(monkeypatch):
    scripts = Path(__file__).parents[2] / "scripts"
    monkeypatch.syspath_prepend(scripts)
    script = runpy.run_path(str(scripts / "build_geography_lists.py"))
    assert gzip.decompress(script["OUTPUT"].read_bytes()).decode() == script["build"]()

    questions = al.load_questions("geography-lists")
    assert (questions.name, questions.dropped, questions.notes) == ("geography-lists", {}, ())
    gold = {(question.relation, question.subject): question.gold for question in questions}
    items = ["Florence", "Firenze", "Portovenere", "Lyon"]
    assert [grade_item(item, gold["cities", "Italy"], "") for item in items] == ["correct"] * 3 + ["incorrect"]
    assert set(gold["borders", "Peru"]) == {"Ecuador", "Chile", "Bolivia", "Brazil", "Colombia"}
