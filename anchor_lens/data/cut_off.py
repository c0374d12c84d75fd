"""Finds the part of a cut-off reply that can be graded. The gold answer plays no part in that decision."""

from anchor_lens.data.extraction.final_answer import before_cut
from anchor_lens.data.extraction.words import STOP_WORDS, stem, word_set, words
from anchor_lens.data.grading import chosen_option, is_refusal
from anchor_lens.data.questions import Question

# What a model says on its way to an answer: "That is a good question. Let me think."
_PREAMBLE = word_set(
    "sure certainly course okay ok alright well hmm good great interesting tricky question questions let let's lets "
    "think thinking see recall remember check consider look need find figure work determine step steps first carefully "
    "happy glad help user asking asks asked according based knowledge passage text information provided given i'd i'll"
)
# After a refusal, these words show that a guess is coming: "I am not sure. But it may be".
_LEADS_TO_A_GUESS = word_set("but however though although maybe perhaps probably possibly guess think believe")
_VERDICTS = word_set("yes no true false")
# An option's letter may stand behind a bracket or a mark of emphasis.
_OPENING_CHARACTERS = 3


def finished_part(question: Question, reply: str) -> str:
    """Return the finished opening of a reply if it gives an answer, or "" if the answer may be still to come.

    "Paris. It is located in the" gives "Paris.", and "The capital of France is" gives "".
    """
    if is_refusal(reply):
        return reply
    part = before_cut(question.text, reply)
    if question.choices:
        return part if chosen_option(part, question.choices) else _opening_option(question, reply)
    if is_refusal(part):
        rest = reply[len(part) :]
        goes_on_to_guess = not part.endswith(".") or any(word.key in _LEADS_TO_A_GUESS for word in words(rest))
        return "" if goes_on_to_guess else part
    return part if _gives_an_answer(question.text, part) else ""


def _opening_option(question: Question, reply: str) -> str:
    """Return the reply as far as the option that it opens with, or "" if it opens with none.

    An option at the very end does not count, since the cut may have fallen inside it.
    """
    chosen = chosen_option(reply, question.choices)
    if chosen is None:
        return ""
    start, end = chosen[1]
    return reply[:end] if start <= _OPENING_CHARACTERS and end < len(reply) else ""


def _gives_an_answer(question: str, part: str) -> bool:
    """Whether the finished part says more than filler and words that it repeats from the question."""
    question_words = words(question)
    # In "A or B?" the answer is itself a word of the question.
    offers_alternatives = any(word.key == "or" for word in question_words)
    question_stems = set() if offers_alternatives else set(map(stem, question_words))
    reply_words = words(part)
    for word in reply_words:
        if word.key in _VERDICTS:
            return True
        is_filler = word.key in STOP_WORDS or word.key in _PREAMBLE
        is_mid_sentence = part[: word.start].rstrip()[-1:].isalnum()
        is_name = word.text[0].isupper() and is_mid_sentence and len(word.key) > 1
        if (is_name or not is_filler) and stem(word) not in question_stems:
            return True
    # A bare word or two is an answer, whatever they are: "Monaco.", "The Who."
    has_preamble = any(word.key in _PREAMBLE for word in reply_words)
    return 0 < len(reply_words) <= 2 and not has_preamble and part.endswith(".")
