"""Character ranges of the subject, the property, the keywords and the key phrase."""

import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anchor_lens.data.extraction import find_property, find_subject, key_phrase, question_keywords

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
DECOMPOSED = unicodedata.normalize("NFD", "São Tomé")


def unmark(marked: str) -> tuple[str, list[tuple[int, int]]]:
    """The text without its « and », and the ranges that they enclosed."""
    text, offsets = "", []
    for char in marked:
        if char in "«»":
            offsets.append(len(text))
        else:
            text += char
    return text, list(zip(offsets[::2], offsets[1::2], strict=True))


@pytest.mark.parametrize(
    ("marked", "subject"),
    [
        ("Who is the author of «e»?", "e"),
        ("Who directed «W»?", "W"),
        ("Who composed «Who»?", "Who"),
        ("Who composed «who»?", "Who"),
        ("What is the capital of «capital»?", "capital"),
        ("What is «Capital» the capital of?", "Capital"),
        ("What is «s»'s job?", "s"),
        ("«Lima» is the capital of what?", "Lima"),
        ("Is İzmir near «KARADŽIĆ»?", "Karadžić"),
        ("Where is «İzmir»?", "izmir"),
        ("Where is «São Tomé»?", DECOMPOSED),
        (f"Where is «{DECOMPOSED}»?", "São Tomé"),
        ("Is Gießen near «Straße»?", "strasse"),
        ("«東京»はどこですか", "東京"),
        ("🎬 Who made «🙂»?", "🙂"),
        ("Who wrote «C++ (a  guide)»?", " C++ (a guide) "),
        ("Who wrote «Ender’s Game»?", "Ender's Game"),
    ],
)
def test_subject_is_found_in_its_best_place(marked, subject):
    text, (expected,) = unmark(marked)
    assert find_subject(text, subject) == expected


@pytest.mark.parametrize("subject", ["Lyon", "", "  "])
def test_absent_subject_is_none(subject):
    assert find_subject("Where is Paris?", subject) is None


@pytest.mark.parametrize(
    ("marked", "relation", "subject"),
    [
        ("In what city was Born Free «born»?", "place of birth", "Born Free"),
        ("What is Lima the «capital» of?", "capital of", "Lima"),
        ("Who is the «father» of Father Ted?", "father", "Father Ted"),
        ("Who «directed» İzmir?", "director", "İzmir"),
        ("What is the «official» «language» of Peru?", "official_language", "Chile"),
        ("Where is Lima?", "country", "Lima"),
    ],
)
def test_property_is_the_relation_outside_the_subject(marked, relation, subject):
    text, expected = unmark(marked)
    assert find_property(text, relation, find_subject(text, subject)) == expected


@pytest.mark.parametrize(
    "marked",
    [
        "What is the «capital» of «Burkina Faso»?",
        "Who is the «author» of «Gone with the Wind»?",
        "What is «Ada Lovelace»'s «occupation»?",
        "Who was the «director» of «Apollo 13»?",
        "What «sport» does «Leeds F.C.» play?",
        "In what «country» is «東京»?",
        "who «wrote» the music for «swan lake»",
        "who «painted» «water lilies»",
        "who «wrote» «gone with the wind»",
        "who «sings» the song «we are the champions»",
        "who «played» the sheriff in «the walking dead»",
        "when did «back to the future» come out",
        "when was «the leaning tower of pisa» «built»",
        "what «sport» does «queen of the south» play",
        "what is «joan of arc»'s «occupation»",
        "what is «andorra la vella» the «capital» of",
        "how many «seasons» of «law and order» are there",
        "«cast» of «men in black»",
        "Who is the «author» of «God is dead»?",
        "Who «directed» «the walking dead»?",
        "Who was «Napoleon»'s «wife»?",
        "Who did «Anne» «marry»?",
        'Which «poet», who spent most of a long life on a small farm, wrote "«The road not taken»"?',
        "«Why»?",
        "?!",
    ],
)
def test_keywords_are_the_subject_and_property(marked):
    text, expected = unmark(marked)
    assert question_keywords(text) == expected


def test_long_question_leaves_words_for_the_control():
    text = (
        "Which river, crossed by Hannibal Barca and later by Julius Caesar, flows from Lake Geneva through "
        "Lyon, Valence and Avignon before it reaches the Mediterranean Sea near Arles?"
    )
    taken = " ".join(text[start:end] for start, end in question_keywords(text)).split()
    assert "river" in taken
    assert 3 <= len(taken) < len(text.split()) / 2


@pytest.mark.parametrize(
    "marked",
    [
        " «Paris».",
        "«J. K. Rowling»",
        "«Washington, D.C».",
        "«3.14»",
        "«yes»",
        "«No», it is not.",
        "«The Lord of the Rings».",
        "«One Flew Over the Cuckoo's Nest»",
        "«It's a Wonderful Life»",
        "«Mission: Impossible»",
        "«Mexico City»",
        "«Mexico»",
        "«association football»",
        "«July 4, 1776»",
        "«-40»",
        "«50%».",
        "«C++»",
        "«Mercury (planet)»",
        '"«İzmir»"',
        f"«{DECOMPOSED}».",
        "«東京»。",
        "«🙂»",
        "«Paris». It lies on the Seine.",
    ],
)
def test_bare_answer_is_taken_whole(marked):
    answer, (expected,) = unmark(marked)
    assert key_phrase("What is the capital of Mexico?", answer) == expected


@pytest.mark.parametrize(
    ("question", "marked"),
    [
        ("What is the capital of Peru?", "The capital of Peru is «Lima»."),
        ("What is the capital of Peru?", "«Lima» is the capital of Peru."),
        ("What is the capital of Peru?", "Capital of Peru: «Lima»"),
        ("What is the capital of Peru?", "I'm not sure, but «Lima»"),
        ("What is the capital of Peru?", "Sure! It's «Lima»."),
        ("What is the capital of Peru?", "It's «Lima»."),
        ("What is the capital of Monaco?", "The capital of Monaco is «Monaco»."),
        ("What is the capital of Mexico?", "The capital of Mexico is «Mexico City»."),
        ("Which city is near İzmir?", "🙂 İzmir is near «São Paulo»."),
        ("who wrote emma", "Emma was written in 1815 by the English novelist «Jane Austen»."),
        ("who wrote emma", "«Jane Austen» wrote Emma."),
        ("when was emma published", "John Murray published Emma on «23 December 1815»."),
        ("How many legs has a spider?", "A spider has «eight» legs."),
        ("What do pandas eat?", "Pandas mainly eat «bamboo»."),
        ("Which song won?", 'The song that won was "«Let it be»".'),
        ("Which is older, Oxford or Harvard?", "«Harvard» is older than Oxford."),
        ("What is Ann Lee's occupation?", 'Ann Lee is a British «actress», known for "Dark Water".'),
        ("What genre is Cold Rain?", "Cold Rain is a 1999 American «horror» film directed by Sam Hill."),
        ("What genre is Cold Rain?", "Cold Rain is a film that falls under the genre of «thriller»."),
        ("What sport does Tom Hale play?", "Tom Hale is a professional «ice hockey» player for Boston."),
        ("What colour is jade?", "Jade is a mineral from China that is usually «green»."),
        ("What is the religion of Tom Hale?", "Tom Hale is an American actor who was raised «Catholic» in Boston."),
        ("In what country is Alta?", "Alta is a town in Finnmark, «Norway»."),
        ("In what city was Tom Hale born?", "Tom Hale was born on May 3, 1950, in «Leeds», England."),
        ("In what year did Tom Hale die?", "Tom Hale died on May 3, «1990»."),
        ("Who is the father of Tom Hale?", "Tom Hale is the son of «John Hale» and Mary Stone."),
        ("Who is the mother of Esau?", "Esau is the son of Isaac and «Rebekah»."),
        ("Who was the composer of Rain?", "Rain is a film directed by Sam Hill. It was composed by «Ida Berg»."),
        ("Who directed Why Me?", "The director of Why Me? is the renowned filmmaker, «Sam Hill»."),
        ("What is the capital of Bermuda?", "The capital of Bermuda is «St. George's»."),
        ("Which musical has that song?", "The song is from the musical «Fiddler on the Roof»."),
        ("In which hills is Cheddar Gorge?", "Cheddar Gorge location: «Mendip Hills»."),
        ("who wrote emma", "According to Wikipedia, «Jane Austen» wrote Emma."),
        ("What is the war of 1337 to 1453?", 'The war of 1337 to 1453 is called "«the Long War»".'),
    ],
)
def test_key_entity_is_taken_from_a_sentence(question, marked):
    answer, (expected,) = unmark(marked)
    assert key_phrase(question, answer) == expected


@pytest.mark.parametrize("answer", ["", " \n", "...", "?!"])
def test_no_word_has_no_key_phrase(answer):
    assert key_phrase("Why?", answer) is None


PIECES = [
    "Who",
    "what",
    "is",
    "the",
    "of",
    "or",
    "and",
    "I",
    "It",
    "no",
    "1",
    "1990",
    "May",
    "Paris",
    "İzmir",
    "city",
    "'s",
    '"',
    ".",
    ",",
    ":",
    "?",
    "(",
    ")",
    "東",
    "🙂",
    "\n",
]
texts = st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join)


@seeded
@given(texts, texts)
def test_ranges_are_ordered_and_inside_the_text(question, answer):
    keywords = question_keywords(question)
    assert all(0 <= start < end <= len(question) for start, end in keywords)
    assert all(before[1] <= after[0] for before, after in pairwise(keywords))
    if span := key_phrase(question, answer):
        assert 0 <= span[0] < span[1] <= len(answer)
    else:
        assert not any(char.isalnum() and char != "ʼ" for char in answer)


@seeded
@given(st.text("İßﬁé\u0301東🙂 ", max_size=8), st.text("aİßŁã東🙂", min_size=1, max_size=6))
def test_what_comes_before_never_shifts_the_subject(before, subject):
    text = f"{before} of {subject}?"
    assert find_subject(text, subject) == (len(before) + 4, len(text) - 1)
