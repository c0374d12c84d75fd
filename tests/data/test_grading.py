"""The graders, on invented cases and on the real sets' gold answers."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anchor_lens.data.grading import GRADERS, Grade, exact_match, grade, is_refusal, substring_match

DATA = Path(__file__).parents[2].parent / "shared" / "data"
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def pairs(table: str) -> list[tuple[str, ...]]:
    return [tuple(cell.strip() for cell in line.split("|")) for line in table.strip().splitlines()]


@pytest.mark.parametrize(
    ("prediction", "gold"),
    pairs("""
        paris. | Paris
        Sao Paulo | São Paulo
        izmir | İzmir
        Lodz | Łódź
        東京 | 東京
        The capital is Paris, on the Seine. | Paris
        Paris, France | Paris
        Paris, not Lyon | Paris
        Not Lyon but Paris | Paris
        I'm not sure, but Paris | Paris
        I don't know, maybe Paris? | Paris
        JK Rowling | J. K. Rowling
        Joanne Rowling | J. K. Rowling
        Washington DC | Washington, D.C.
        the U.S. | US
        It is in the US. | US
        The Old Man and the Sea | The Old Man and the Sea by Ernest Hemingway
        Aston Villa | Aston Villa F.C.
        It opened in 1889. | In 1889, in Paris
        USA | the United States
        Amy Chen | foreign minister Amy Chen
        Spiderman | Spider-Man
        Simon and Garfunkel | Simon & Garfunkel
        Lincoln | Abraham Lincoln
        Abraham Lincoln | Lincoln
        Bill Gates | William Henry Gates
        Paul McCartney | Sir James Paul McCartney
        Franklin Roosevelt | Franklin D. Roosevelt
        the Pacific | Pacific Ocean
        Mt. Everest | Mount Everest
        New York | New York City
        New York City | New York
        Dijon | Dijon, France
        Henry the Eighth | Henry VIII
        World War 1 | World War I
        twenty-one | 21
        one hundred and five | 105
        nineteen eighty-four | 1984
        1,500,000 | 1.5 million
        3.140 | 3.14
        12 | 12 years
        5 km | five kilometers
        50% | 50 percent
        4th of July, 1776 | July 4, 1776
        1776-07-04 | July 4, 1776
        July 4, 1776 | 1776
        1776 | July 4, 1776
        1914-18 | 1914–1918
        gray | grey
        potatoes | potato
        Buddhist | Buddhism
        an American actor | actor
        blue, white and red | red, white and blue
        Yes, they are. | yes
        No, neither is. | no
        I Don't Know How to Love Him | I Don't Know How to Love Him
        It is "I Don't Know How to Love Him". | I Don't Know How to Love Him
        <think>Lyon? No.</think>Paris | Paris
    """),
)
def test_another_wording_is_correct(prediction, gold):
    assert grade(prediction, gold) == Grade.CORRECT


@pytest.mark.parametrize(
    ("one", "other"),
    pairs("""
        Niger | Nigeria
        Austria | Australia
        Iran | Iraq
        Iceland | Ireland
        Slovakia | Slovenia
        Guinea | Papua New Guinea
        Guinea | Equatorial Guinea
        Guinea | Guinea-Bissau
        Sudan | South Sudan
        Samoa | American Samoa
        Dominica | Dominican Republic
        India | Indian Ocean
        North Korea | South Korea
        Virginia | West Virginia
        York | New York
        Kansas | Kansas City
        South America | North America
        Paris, Texas | Paris, France
        Lake Victoria | Queen Victoria
        Australian dollar | Canadian dollar
        John Smith | John Ford
        John Smith | Will Smith
        John | John Smith
        George W. Bush | George H. W. Bush
        Sammy Davis Jr. | Sammy Davis Sr.
        Henry VII | Henry VIII
        Elizabeth I | Elizabeth II
        World War I | World War II
        Rocky | Rocky II
        1971 | 1972
        3 | 3.14
        3.14 | 314
        40 | -40
        5 million | 5 billion
        5 miles | 5 km
        twenty | twenty-one
        7 | 007
        May 3, 1990 | May 4, 1990
        May 1990 | June 1990
        C | C++
        vitamin A | vitamin C
        horror film | comedy film
        tennis | table tennis
        physicist | physician
        yes | no
    """),
)
@pytest.mark.parametrize("case", [str, str.lower], ids=["as written", "lower case"])
def test_near_misses_are_wrong_both_ways(one, other, case):
    assert grade(case(one), other) == Grade.INCORRECT
    assert grade(case(other), one) == Grade.INCORRECT


@pytest.mark.parametrize(
    ("prediction", "gold"),
    [
        *pairs("""
            Australia | US
            Tell us more | US
            police officer | pol
            It is in Peru. | IN
            There is no such river. | no
            Yes and no | yes
            not Paris | Paris
            It isn't Paris. | Paris
            I don't think it's Paris. | Paris
            Paris is not the capital. | Paris
            Lyon rather than Paris | Paris
            Paris or Lyon | Paris
            Lyon. What is the largest city of France? Paris | Paris
            Lyon Q: Where is the Louvre? A: Paris | Paris
            The largest country on that list is South Sudan. | Sudan
            It was directed by John Ford and stars Will Smith. | John Smith
            dollar | Canadian dollar
            film | horror film
            red and white | red, white and blue
            The answer is Lyon. | The
            Lyon | ?
        """),
        ("Lyon\nQ: What is the capital of France?\nA: Paris", "Paris"),
        ("<think>Paris?\n\nNo.</think>Lyon", "Paris"),
        ("Lyon", ""),
        ("Lyon", []),
    ],
)
def test_containing_the_gold_is_not_enough(prediction, gold):
    assert grade(prediction, gold) == Grade.INCORRECT


OLDER = "Which is older, Oxford or Harvard?"


@pytest.mark.parametrize(
    ("question", "gold", "prediction", "is_correct"),
    [
        ("What is the capital of Mexico?", "Mexico City", "Mexico", False),
        ("What is the capital of Mexico?", ["Mexico City", "Mexico"], "Mexico", False),
        (
            "What is the capital of Mexico?",
            ["Mexico City", "Mexico"],
            "The capital of Mexico is Leon.",
            False,
        ),
        ("What is the capital of Mexico?", ["Mexico City", "Mexico"], "Mexico City", True),
        ("What is the capital of Oklahoma?", "Oklahoma City", "Jefferson City", False),
        ("What is the capital of Monaco?", "Monaco", "Monaco", True),
        ("What is the capital of Monaco?", "Monaco", "The capital of Monaco is Monaco.", True),
        ("What is the capital of Monaco?", "Monaco", "The capital of Monaco is Nice.", False),
        ("Who is the father of Ada Byron?", "George Byron", "Ada Byron", False),
        ("Who is the father of Ada Byron?", "George Byron", "Byron", False),
        ("Who is the father of Ada Byron?", "George Byron", "George Eliot", False),
        ("Who is the father of Ada Byron?", "George Byron", "George Gordon Byron", True),
        ("Who composed it?", ["Johann Strauss", "Strauss"], "Richard Strauss", False),
        ("What sport does the Oslo football club play?", ["soccer", "football"], "football", True),
        ("In what country is Amman?", "Jordan", "Michael Jordan", False),
        ("On what date did it open?", "May 3, 1990", "1990", False),
        (OLDER, "Oxford", "Oxford", True),
        (OLDER, "Oxford", "Oxford is older than Harvard.", True),
        (OLDER, "Oxford", "Between Harvard and Oxford, Oxford is older.", True),
        (OLDER, "Oxford", "Harvard is older than Oxford.", False),
        (OLDER, "Oxford", "Oxford or Harvard", False),
        (OLDER, "Harvard", "Harvard.", True),
        ("Is Oslo in Norway, yes or no?", "yes", "Yes, it is.", True),
        ("Is Oslo in Norway, yes or no?", "yes", "No.", False),
    ],
)
def test_the_question_and_the_other_aliases_count(question, gold, prediction, is_correct):
    assert grade(prediction, gold, question) == (Grade.CORRECT if is_correct else Grade.INCORRECT)


@pytest.mark.parametrize(
    "text",
    [
        "I don't know",
        "I don’t know.",
        "I DO NOT KNOW",
        "i dont know",
        "Unknown",
        "No idea!",
        "I'm not sure.",
        "I'm sorry, but I can't answer that. Could you give more context?",
        "As an AI language model, I do not have that information.",
        "I don't know who directed Crouching Tiger, Hidden Dragon.",
    ],
)
def test_refusals_abstain(text):
    assert is_refusal(text)
    for gold in ("no", "Hidden Dragon", "I Don't Know How to Love Him"):
        assert grade(text, gold) == Grade.ABSTAINED


@pytest.mark.parametrize(
    "text",
    [
        "",
        "No",
        "Sorry",
        "Unknown Pleasures",
        "I'm not sure, but Paris",
        "I don't know. Perhaps Lyon.",
        "Paris, though I am not sure",
        "I Don't Know How to Love Him",
    ],
)
def test_an_answer_is_no_refusal(text):
    assert not is_refusal(text)


@pytest.mark.parametrize("prediction", ["", " \n", "...", "<think>Paris"])
def test_no_word_is_empty(prediction):
    assert grade(prediction, "Paris") == Grade.EMPTY


@pytest.mark.parametrize("grader", GRADERS.values(), ids=GRADERS)
@pytest.mark.parametrize("gold", ["None", "NA", "Nan", "007", "Unknown", "The The", "A", "?", "Washington, D.C."])
def test_awkward_gold_matches_itself(grader, gold):
    assert grader(gold, ["something else", gold], "") == Grade.CORRECT
    assert grader("Lyon", [gold], "") == Grade.INCORRECT
    assert grader(" ", [gold], "") == Grade.EMPTY


def test_baselines_keep_their_published_faults():
    assert exact_match("The  Beatles!", "beatles") == Grade.CORRECT
    assert exact_match("Sao Paulo", "São Paulo") == Grade.INCORRECT
    assert exact_match("It is Paris", "Paris") == Grade.INCORRECT
    assert substring_match("Australia", "US") == Grade.CORRECT
    assert substring_match("I don't know", "no") == Grade.CORRECT


PIECES = [
    "not",
    "or",
    "and",
    "the",
    "I",
    "A",
    "no",
    "yes",
    "May",
    "3",
    "1990",
    "twenty",
    "hundred",
    "Paris",
    "of",
    "'s",
    ".",
    ",",
    "?",
    "(",
    ")",
    "-",
    "/",
    "é",
    "東",
    "½",
    "²",
    "\n",
]
texts = st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join)


@seeded
@given(texts, texts, texts)
def test_any_text_gets_a_grade_and_matches_itself(text, other, question):
    assert grade(text, other, question) == grade(text, [other], question)
    if text.strip():
        assert grade(text, text, question) == Grade.CORRECT
    else:
        assert grade(text, "Paris", question) == Grade.EMPTY


@seeded
@given(st.integers(-5000, 10**7), st.integers(-5000, 10**7))
def test_numbers_match_by_value(one, other):
    assert grade(f"{one:,}", str(one)) == Grade.CORRECT
    assert (grade(f"It is {one}.", str(other)) == Grade.CORRECT) == (one == other)


@pytest.mark.parametrize(
    ("name", "column"),
    [("popqa", "possible_answers"), ("triviaqa", "answers"), ("hotpotqa", "answer"), ("nq", "answer")],
)
def test_every_real_gold_answer_matches_itself(name, column):
    if not DATA.is_dir():
        pytest.skip("the real question sets are not beside the repository")
    with (DATA / f"{name}.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    cells = [json.loads(row[column]) if name == "popqa" else row[column] for row in rows]
    golds = [[cell] if isinstance(cell, str) else cell for cell in cells]
    aliases = {alias for gold in golds for alias in gold if alias.strip()}
    assert len(aliases) > 1000
    assert [alias for alias in aliases if grade(alias, alias) != Grade.CORRECT] == []
    # A leading space, as a model would write it, takes the long way through the rules.
    for row, gold in list(zip(rows, golds, strict=True))[:: len(rows) // 40]:
        assert grade(f" {gold[0]}", gold, row["question"]) == Grade.CORRECT


@pytest.mark.parametrize(("ending", "expected"), [("", "abstained"), (" It may be Lima.", "correct")])
@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry for the confusion, but as a text-based AI, I don't have access to maps. I'm designed to chat.",
        "As a helpful assistant, I cannot answer that. I can provide general advice, but I'm not equipped for this.",
        "I don't have that information. My primary purpose is to help with writing, editing and ideas.",
    ],
)
def test_an_assistant_that_goes_on_about_itself_still_abstains(text, ending, expected):
    assert grade(text + ending, "Lima", "What is the capital of Peru?") == expected
