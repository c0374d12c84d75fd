"""Whether questions are in English, the one language that the built-in rules know."""

import re
import unicodedata
from collections.abc import Sequence

from anchor_lens.data.extraction.words import FUNCTION_WORDS, word_set
from anchor_lens.data.questions import Question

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
_SAMPLE, _SHARE = 500, 0.2


def _is_foreign(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+", text[:2000])
    letters, keys = "".join(words), {word.casefold() for word in words}
    if 2 * sum(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters) > max(len(letters), 4):
        return True
    if keys & _ENGLISH:
        return len(keys & _FOREIGN) > len(keys & _ENGLISH) + 1
    common = [word for word in words if word.islower() and len(word) > 1]  # names are alike in every language
    return bool(keys & _FOREIGN) or not "".join(common).isascii() or len(set(common) - FUNCTION_WORDS) > 7


def language_notes(questions: Sequence[Question]) -> list[str]:
    """One caution if a fifth of the questions do not look like English, unless they bring all that rules would find."""
    sample = questions[:: len(questions) // _SAMPLE + 1]
    needy = [q for q in sample if not (q.exact_question and q.exact_answer and q.correct is not None)]
    if not needy or sum(_is_foreign(question.text) for question in needy) < _SHARE * len(sample):
        return []
    return [
        "These questions do not look like English. The built-in prompts, the rules that find the exact question and "
        'answer, the lexical grader and the test for "I don\'t know" are English-only. Bring spans in the columns '
        "exact_question and exact_answer, labels in the column correct beside a prediction, and a --prompt, "
        "--refusal-prompt or --grader of your own."
    ]
