"""Which option a reply chooses, and where it says so."""

import pytest

from anchor_lens.data.extraction.extractors import Extractors, locate_in_answer
from anchor_lens.data.grading import chosen_option
from anchor_lens.data.questions import Question

PLANETS = ("Venus", "Mars", "Jupiter", "Saturn")


@pytest.mark.parametrize(
    "reply",
    [
        *("B", "b", "(B)", "(b)", "B.", "B)", "**B**", "[B]", "B. Mars", "(B) Mars", "B: Mars", "Mars (B)", "mars."),
        *("The answer is B.", "Answer: b", r"\boxed{B}", r"So \boxed{\text{B}}", "<answer>B</answer>", "Option B"),
        *("It is B since a rover saw it.", "A rover saw it: Mars.", "I think B", "I'd say it's B.", "B, Mars"),
        *("Not A; it is B.", "Not A, B.", "B, not A", "It isn't Venus, it's Mars.", "Neither A nor C, so B."),
        *("A is wrong. B is right.", "Venus is not red. Mars is.", "A? No, B.", "A. Wait, actually B."),
        *("Mars, because Venus is yellow.", "Mars rather than Venus", "Venus is yellow, so the answer is Mars."),
        *("Answer: A\nOn second thought that is wrong.\nAnswer: B", "B\nQ: Which has rings?\nAnswer: D"),
        "A. Venus is yellow.\nB. Mars is red.\nC. Jupiter is striped.\nThe correct answer is B.",
        "A. Venus: no\nB. Mars: yes\nC. Jupiter: no",
        "The answer is B. Option A is a yellow planet, and option C is a giant.",
        "B. Mars\n\nExplanation:\nA. Venus is yellow.\nC. Jupiter is striped.",
        "Venus is yellow and Jupiter is striped, but Mars is the red one, so B.",
        "Between A and B, I choose B.",
        "B. Mars is not blue but red.",
        "B is correct. Thus A and C are out.",
        "A: B",
        "At 20 °C, in the U.S.A., it is Mars.",
    ],
)
def test_one_choice_in_many_forms(reply):
    assert chosen_option(reply, PLANETS)[0] == 1


@pytest.mark.parametrize(
    "reply",
    [
        *("", "I don't know", "A red planet", "It is a planet.", "E", "Pluto", "Not B", "B is wrong.", "B? No."),
        *("A or B", "A, B", "Mars or Venus", "Both A and B", "The answer is A or B.", "A. Mars", "Marseille"),
        *("A. Venus\nB. Mars\nC. Jupiter\nD. Saturn", "A. Venus B. Mars C. Jupiter D. Saturn", "B. That is wrong."),
        *("Venus\nMars\nJupiter", "I don't think it is B."),
    ],
)
def test_no_choice_or_several(reply):
    assert chosen_option(reply, PLANETS) is None


@pytest.mark.parametrize(
    ("reply", "choices", "option"),
    [
        ("A", PLANETS, 0),
        ("A because it is hot", PLANETS, 0),
        ("The answer is A given its clouds.", PLANETS, 0),
        ("I think it is C", tuple("qrstuvwxyz"), 2),
        ("I", tuple("qrstuvwxyz"), 8),
        ("I was told C", tuple("qrstuvwxyz"), 2),
        ("New York", ("York", "New York"), 1),
        ("York", ("York", "New York"), 0),
        ("at a bank", ("the bank", "library"), 0),
        ("banks", ("bank", "banks"), 1),
        ("cars", ("care", "bus"), None),
        ("vitamin C", ("vitamin C", "vitamin A", "iron"), 0),
        ("-5", ("5", "-5"), 1),
        ("5", ("-5", "5"), 1),
        ("-5", ("5", "6"), None),
        ("3/4", ("4/3", "3", "3/4"), 2),
        ("0.25", ("1/2", "1/4"), 1),
        ("x - 1", ("x + 1", "x - 1"), 1),
        ("C++", ("Java", "C++", "Go"), 1),
        ("3 * 4 = 12", ("3", "4", "12"), 2),
        ("not guilty", ("guilty", "not guilty"), 1),
        ("No, it is not.", ("yes", "no"), 1),
        ("Both A and B", ("red", "blue", "Both A and B"), 2),
        ("C. Both A and B", ("red", "blue", "Both A and B"), 2),
        ("A. O", ("O", "A", "B"), 0),
        ("B. A", ("O", "A", "B"), 1),
        ("B. bank", ("bank", "bank", "shop"), 1),
        ("B. bank, a place unlike a shop", ("shop", "bank"), 1),
    ],
)
def test_options_that_look_like_other_things(reply, choices, option):
    assert (chosen_option(reply, choices) or [None])[0] == option


@pytest.mark.parametrize(
    ("reply", "span"),
    [("Not B; it is D.", "D"), ("Surely (B) Mars.", "(B) Mars"), ("It is Mars (B).", "Mars (B)"), ("Pluto.", "Pluto")],
)
def test_the_span_is_the_choice_whatever_the_gold(reply, span):
    for gold in PLANETS:
        (start, end), _ = locate_in_answer(Question("Which?", gold=(gold,), choices=PLANETS), reply, Extractors())
        assert reply[start:end] == span
