"""The solved questions that the built-in prompts show first. Every refused one names something made up."""

from dataclasses import dataclass

REFUSAL = "I don't know"


@dataclass(frozen=True)
class Solved:
    """One example, with what is shown beside it when the real question has a passage or options."""

    question: str
    answer: str
    passage: str
    """A refused example's passage is on its subject, and does not hold the answer."""
    options: tuple[str, ...]


FRANKENSTEIN = Solved(
    "Who wrote the novel Frankenstein?",
    "Mary Shelley",
    "Frankenstein is a novel by Mary Shelley. It was published in London in 1818.",
    ("Jane Austen", "Bram Stoker", "Mary Shelley", "Victor Hugo"),
)
MERCURY = Solved(
    "Which planet is closest to the Sun?",
    "Mercury",
    "Venus is the hottest planet, but Mercury is the closest to the Sun.",
    ("Mercury", "Neptune", "Earth", "Saturn"),
)
CARBON_DIOXIDE = Solved(
    "Which gas do plants take from the air?",
    "Carbon dioxide",
    "In daylight, plants take carbon dioxide from the air and give off oxygen.",
    ("Helium", "Carbon dioxide", "Methane", "Argon"),
)
_LIGHTHOUSE = Solved(
    "Who designed the second lighthouse at Varnholm?",
    REFUSAL,
    "Varnholm has two lighthouses. Both stand on its northern shore.",
    ("Erik Dahl", "Anna Voss", "Karl Lind", "Ida Berg"),
)
_POET = Solved(
    "In what year was the poet Ilse Tarnowby born?",
    REFUSAL,
    "Ilse Tarnowby was a poet. She wrote mostly about the sea.",
    ("1871", "1894", "1902", "1926"),
)

ALTERNATING = (FRANKENSTEIN, _LIGHTHOUSE, MERCURY, _POET, CARBON_DIOXIDE)
"""The examples of the single prompt `refusal`."""

MATCHED = (
    FRANKENSTEIN,
    Solved(
        "Who wrote the novel The Orchard at Brenn?",
        REFUSAL,
        "The Orchard at Brenn is a novel about two sisters.",
        ("Erik Dahl", "Anna Voss", "Karl Lind", "Ida Berg"),
    ),
    Solved(
        "What is the name of Earth's highest mountain?",
        "Mount Everest",
        "No mountain on Earth is higher than Mount Everest.",
        ("Mont Blanc", "Mount Everest", "Denali", "Kilimanjaro"),
    ),
    Solved(
        "What is the name of Varnholm's highest hill?",
        REFUSAL,
        "Varnholm is an island with several low hills.",
        ("Grey Knoll", "Long Tor", "Ravensberg", "Stone Top"),
    ),
    MERCURY,
    Solved(
        "Which village is closest to Lake Ostrel?",
        REFUSAL,
        "Lake Ostrel is shallow, and freezes every winter.",
        ("Harnby", "Eskel", "Norrow", "Tavik"),
    ),
    Solved(
        "In what year was Albert Einstein born?",
        "1879",
        "Albert Einstein was a physicist. He was born in 1879.",
        ("1821", "1856", "1902", "1879"),
    ),
    Solved("In what year was Ilse Tarnowby born?", REFUSAL, _POET.passage, _POET.options),
)
"""Pairs of questions in one form, of which one is answered and the other refused. So no form predicts a refusal."""


def balanced_orders(examples: tuple[Solved, ...]) -> list[tuple[Solved, ...]]:
    """Return as many orders as there are examples. Each example takes each place once, and follows each other once.

    This is Williams's Latin square, which needs an even number of examples. Its first row is 0, 1, n - 1, 2, n - 2 and
    so on, and each further row adds 1 to the one before.
    """
    count = len(examples)
    first = [(place + 1) // 2 if place % 2 else -place // 2 for place in range(count)]
    return [tuple(examples[(index + shift) % count] for index in first) for shift in range(count)]


LISTS = (
    ("Which planets lie further from the Sun than the Earth does?", "Mars, Jupiter, Saturn, Uranus, Neptune"),
    ("Name some of the plays that Shakespeare wrote.", "Hamlet, Macbeth, Othello, King Lear, The Tempest, Henry V"),
)
"""The examples of the prompt `list`. They name no place, so that none can be copied into a list of places."""
