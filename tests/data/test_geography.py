import gzip
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest

import anchor_lens as al
from anchor_lens.data.extraction.exact_question import occurrences
from anchor_lens.data.readers import load_questions

SCRIPT = Path(__file__).parents[2] / "scripts" / "build_geography.py"


@pytest.fixture(scope="module")
def geography():
    return load_questions("geography")


@pytest.fixture(scope="module")
def gold(geography):
    return {(q.relation, q.subject): q.gold for q in geography}


@pytest.mark.wide
def test_the_committed_file_is_the_scripts_output():
    script = runpy.run_path(str(SCRIPT))
    assert script["OUTPUT"].read_text(encoding="utf-8").splitlines() == script["build"]().splitlines()


def test_it_is_large_varied_and_loses_no_rows(geography):
    relations = Counter(q.relation for q in geography)
    assert len(geography) >= 1500
    assert relations.keys() == {"capital", "continent", "country", "state"}
    assert min(relations.values()) >= 100
    assert (geography.name, geography.dropped, geography.notes) == ("geography", {}, ())
    assert all(q.popularity > 0 for q in geography)
    assert [q.popularity for q in geography if q.id == "capital-3017382"] == [66_987_244]  # the population of France


def test_no_country_dominates(geography):
    countries = Counter(q.gold[0] for q in geography if q.relation == "country")
    assert max(countries.values()) < 0.02 * countries.total()


def test_the_wording_leaves_words_for_the_control(geography):
    for q in geography:
        assert q.text.count(q.subject) == 1, q
        others = re.findall(r"\w+", q.text.replace(q.subject, ""))
        assert others.count(q.relation) == 1, q
        assert len(others) - 1 >= 8, q


def test_no_subject_contains_its_answer(geography):
    assert [q for q in geography if q.gold[0].casefold() in q.subject.casefold()] == []


@pytest.mark.parametrize(
    ("relation", "subject", "answers"),
    [
        ("capital", "Ukraine", {"Kyiv", "Kiev"}),
        ("capital", "Kazakhstan", {"Astana", "Nur-Sultan"}),
        ("capital", "South Africa", {"Pretoria", "Cape Town", "Bloemfontein"}),
        ("capital", "Colombia", {"Bogotá", "Bogota"}),
        ("capital", "France", {"Paris"}),
        ("country", "Ankara", {"Turkey", "Türkiye", "Turkiye"}),
        ("country", "Brno", {"Czech Republic", "Czechia"}),
        ("country", "Chicago", {"United States", "United States of America", "USA", "U.S.A.", "US", "U.S."}),
        ("continent", "Peru", {"South America"}),
        ("state", "Tucson", {"Arizona"}),
    ],
)
def test_usual_spellings_are_accepted_and_no_others(gold, relation, subject, answers):
    assert set(gold[relation, subject]) == answers


@pytest.mark.parametrize(
    ("relation", "subjects"),
    [
        (
            "capital",
            ["Kuwait", "Djibouti", "Tunisia", "Israel", "Georgia", "Serbia and Montenegro", "Taiwan"],
        ),
        ("continent", ["Russia", "Turkey", "Egypt", "Kazakhstan", "Panama", "South Africa"]),
        ("country", ["London", "Hyderabad", "Valencia", "Sevastopol", "Srinagar", "Kuwait City", "Brooklyn"]),
        ("state", ["Portland", "Springfield", "Kansas City", "Oklahoma City"]),
    ],
)
def test_ambiguous_and_self_answering_questions_are_left_out(gold, relation, subjects):
    assert [subject for subject in subjects if (relation, subject) in gold] == []


def test_the_passages_are_what_their_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/build_geography_passages.py"))
    assert script["build"]() == gzip.decompress(script["OUTPUT"].read_bytes())


def test_each_passage_supports_contradicts_or_is_beside_the_point(geography):
    questions = al.load_questions("geography-passages")
    assert [(q.text, q.gold) for q in questions] == [(q.text, q.gold) for q in geography]
    kinds = Counter()
    for question in questions:
        holds_gold = any(occurrences(question.context, gold) for gold in question.gold)
        kinds[question.context_answer in question.gold, question.context_answer is None] += 1
        assert holds_gold == (question.context_answer in question.gold), question
        if question.context_answer:
            assert question.context_answer in question.context and question.subject in question.context
            assert (al.grade(question.context_answer, question.gold) == "correct") == holds_gold, question
        else:
            assert question.subject not in question.context
    assert len(kinds) == 3 and min(kinds.values()) > 600
