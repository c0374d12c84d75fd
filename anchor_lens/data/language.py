"""Whether questions are in English, the one language that the built-in rules know."""

import re
import unicodedata
from collections.abc import Sequence

from anchor_lens.data.extraction.words import FUNCTION_WORDS, word_set
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError, argument

# English words that are also common in its neighbours say nothing either way.
_ENGLISH = FUNCTION_WORDS - word_set(
    "a an i in on is was do to me my of so as am will also her by for at we has had be"
)
_FOREIGN = word_set(
    "der das ist wer wie wo welche welcher welches wann und von ein eine "
    "le les est quel quelle qui quoi quand combien dans une du "
    "el los es cuál qué quién dónde que qual quem onde quale chi che di della "
    "het een wat welke waar van är vad vilken hva hvad hvem hvilken mikä kuka "
    "jest kto gdzie jaki jaka je kdo kde nedir hangi kim apa siapa yang adalah"
)
_SAMPLE = 500
_SHARE = 0.2
# A few questions are too few to tell a language by, and can be checked by eye.
_FEWEST_REFUSED = 20


def _is_foreign(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+", text[:2000])
    letters = "".join(words)
    keys = {word.casefold() for word in words}
    if 2 * sum(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters) > max(len(letters), 4):
        return True
    if keys & _ENGLISH:
        return len(keys & _FOREIGN) > len(keys & _ENGLISH) + 1
    common = [word for word in words if word.islower() and len(word) > 1]  # names are alike in every language
    return bool(keys & _FOREIGN) or not "".join(common).isascii() or len(set(common) - FUNCTION_WORDS) > 7


def _foreign_share(questions: Sequence[Question]) -> float:
    sample = questions[:: len(questions) // _SAMPLE + 1]
    return sum(_is_foreign(question.text) for question in sample) / len(sample) if sample else 0.0


def refuse_other_languages(questions: Sequence[Question]) -> None:
    """The default grader's rules are English, so in another language its grades would be plausible and wrong."""
    to_grade = [question for question in questions if question.gold and question.correct is None]
    if len(to_grade) >= _FEWEST_REFUSED and _foreign_share(to_grade) > 0.5:
        raise AnchorLensError(
            "Most of these questions do not look like English, which is all that the default grader knows; "
            f"name a grader, such as {argument('grader', 'exact')} or your own, or {argument('grader', 'lexical')} "
            "to use the English rules all the same."
        )


def language_notes(questions: Sequence[Question]) -> list[str]:
    """One caution if a fifth of the questions do not look like English, unless they bring all that rules would find."""
    needy = [q for q in questions if not (q.exact_question and q.exact_answer and q.correct is not None)]
    if not needy or _foreign_share(needy) * len(needy) < _SHARE * len(questions):
        return []
    return [
        "These questions do not look like English. The built-in prompts, the rules that find the exact question and "
        'answer, the lexical grader and the test for "I don\'t know" are English-only. Bring spans in the columns '
        "exact_question and exact_answer, labels in the column correct beside a prediction, and your own "
        f"{argument('prompt')}, {argument('refusal_prompt')} or {argument('grader')}."
    ]
