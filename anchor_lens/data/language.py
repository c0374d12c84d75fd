"""Whether questions are in English, the one language that the built-in rules know."""

import re
import unicodedata
from collections.abc import Sequence

from anchor_lens.data.extraction.words import FUNCTION_WORDS, word_set
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError, argument

# English words that are also common in other European languages are no evidence of English.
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
_SAMPLE_SIZE = 500
_FOREIGN_SHARE_FOR_A_NOTE = 0.2
# A few questions are too few to tell a language by, and can be checked by eye.
_FEWEST_REFUSED = 20


def _is_foreign(text: str) -> bool:
    """Guess whether a text is not English: by its script, then its function words, then its other words."""
    words = re.findall(r"[^\W\d_]+", text[:2000])
    letters = "".join(words)
    non_latin_letters = sum(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters)
    if 2 * non_latin_letters > max(len(letters), 4):  # a Greek letter or two may be a formula
        return True
    folded_words = {word.casefold() for word in words}
    english_words = folded_words & _ENGLISH
    foreign_words = folded_words & _FOREIGN
    if english_words:
        return len(foreign_words) > len(english_words) + 1
    if foreign_words:
        return True
    # Names are alike in every language, so only lower-case words count.
    lower_case_words = [word for word in words if word.islower() and len(word) > 1]
    has_accents = not "".join(lower_case_words).isascii()
    # An English text of this length would have had one of the English function words.
    is_long = len(set(lower_case_words) - FUNCTION_WORDS) > 7
    return has_accents or is_long


def _foreign_share(questions: Sequence[Question]) -> float:
    if not questions:
        return 0.0
    stride = len(questions) // _SAMPLE_SIZE + 1
    sample = questions[::stride]
    return sum(_is_foreign(question.text) for question in sample) / len(sample)


def refuse_other_languages(questions: Sequence[Question]) -> None:
    """Raise if most of the questions to be graded do not look like English.

    The default grader's rules are English, so in another language its grades would be plausible and wrong.
    """
    to_grade = [question for question in questions if question.gold and question._verdict is None]
    if len(to_grade) >= _FEWEST_REFUSED and _foreign_share(to_grade) > 0.5:
        raise AnchorLensError(
            "Most of these questions do not look like English, which is all that the default grader knows; "
            f"name a grader, such as {argument('grader', 'exact')} or your own, or {argument('grader', 'lexical')} "
            "to use the English rules all the same."
        )


def language_notes(questions: Sequence[Question]) -> list[str]:
    """Return a caution if a fifth of the questions need the English rules but do not look like English.

    A question that brings both its exact spans and its verdict needs none of those rules.
    """
    needing_rules = [q for q in questions if not (q.exact_question and q.exact_answer and q.correct is not None)]
    foreign_count = _foreign_share(needing_rules) * len(needing_rules)
    if not needing_rules or foreign_count < _FOREIGN_SHARE_FOR_A_NOTE * len(questions):
        return []
    return [
        "These questions do not look like English. The built-in prompts, the rules that find the exact question and "
        'answer, the lexical grader and the test for "I don\'t know" are English-only. Bring spans in the columns '
        "exact_question and exact_answer, labels in the column correct beside a prediction, and your own "
        f"{argument('prompt')}, {argument('refusal_prompt')} or {argument('grader')}."
    ]
