"""Find the part of a reply that is its final answer, once its working and its corrections are set aside.

1. `reply_end` cuts the reply where the model starts to make up a next question.
2. `final_part` finds the last declaration ("The answer is", "####", a LaTeX box) and the last correction ("No, wait").
   The final part follows whichever is later. With neither, it is the whole reply.
3. `final_amount` looks in the final part for a resulting number or formula. That is the amount that is declared, or
   that stands alone at the start, or else the likeliest result in the last sentence of a calculation.

`before_cut` uses the same rules to decide how much of a truncated reply can be graded.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import Literal

from anchor_lens.data.extraction.amounts import Amount, amounts, without_markup
from anchor_lens.data.extraction.words import (
    AUXILIARIES,
    FUNCTION_WORDS,
    STOP_WORDS,
    CharRange,
    sentences,
    stem,
    word_set,
    words,
)

# How many characters beside a mark or a number are read for its role. The bound keeps the time linear.
NEAR = 80

# A labelled question ("Q:"), or a sentence that is worded as a question.
_NEXT_QUESTION = re.compile(
    r"\s(?:Q|Question)(?: ?\d+)?:"
    r"|(?P<unlabelled>(?:\n|(?<=\w\w[.!]) )[^\S\n]{0,20}(?!(?i:is (?:that|this|it) (?:right|correct|so)))"
    r"(?:In )?(?i:who|what|which|when|where|why|how|is|are|was|does|did) [^.?\n]{1,300}\?)"
)
# A label ("Answer:"), a phrase ("the answer is") or a LaTeX box.
_DECLARATION = re.compile(
    r"(?P<label>(?<!#)####(?= ?\W{0,2}\d[^\n]{0,30}$)(?! ?\d+\. \w)|<answer>|^ {0,8}(?-i:A):|\banswer\**:"
    r"|^[#* ]{0,8}(?:final )?answer\**$)"
    r"|\b(?:(?:the|my|our) (?:\w+ )?|final |correct |^)answer(?: to [^.\n]{1,40}?)? (?:is|would be|should be|must be)\b"
    r"|(?P<box>\\(?:boxed|fbox) ?\{)",
    re.I | re.M,
)
# A firm correction ("No,", "my mistake") withdraws what came before. Others ("wait") may only begin a check.
_CORRECTION = re.compile(
    r"(?:(?<=[.!?…\n—;(])(?<!\bDr\.)|(?<=[,–-] )(?=(?-i:[a-z]|I )))[ *]{0,3}"
    r"(?:(?:oh|hmm+|but|er|um|actually(?=,? no\b)),? )?"
    r"(?:(?P<firm>no(?:pe)?(?= ?[,.!:;—–]| -| wait\b| it\b|\s{0,9}\Z)|(?:scratch|strike) that|my (?:mistake|bad)"
    r"|not (?:quite|really)(?=[,.!;])"
    r"|correction(?=[:,])|I was (?:wrong|mistaken)|I made (?:a mistake|an error)|let me correct (?:that|myself)"
    r"|(?:(?:on second thoughts?|actually|wait|sorry),? )?(?:that|this)(?: is|['’]s| was) "
    r"(?:wrong|incorrect|not (?:right|correct))(?! \w))"
    r"|wait|actually|on second thoughts?|on reflection|sorry|oops|I meant?|or rather|make that"
    r"|let(?: me|.s) (?:re-?(?:check|calculate|compute|consider|do)|try again))\b"
    r"|\b(?:think|thought|believe|assume|guess|say|expect)\b[^.\n]{1,80}?,? but(?= (?:actually |in fact )?it\b)",
    re.I,
)
_CONFIRMED = re.compile(
    r"\b(?:[Yy]es|holds|checks out|matches|confirms|as expected|(?:that|which)(?: is|.s) (?:right|correct))\b"
)
_REASONS = re.compile(r"\n[ *#]{0,9}(?:Explanation|Reason(?:ing)?|Note)\b")
_PUNCTUATION = re.compile(r"(?:[\s,.:;!…—*]|[-–] )*+")
# The words that lead up to an answer: "actually, it is the".
_RESTATED = re.compile(
    r"(?:(?:actually|in fact|I think|I meant?),? )*(?:(?:it|that|the(?: \w+){1,5}?)"
    r"(?: is|['’]s| was| should be| must be) (?:actually |really )?)?(?:(?:the|an?|in) )?",
    re.I,
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])[.!?](?=\s|\Z)|\n")
# Words that comment on an answer and give none: "the answer is obvious".
_COMMENTS = STOP_WORDS | word_set(
    "yes correct right true wrong simple easy obvious clear unclear unknown certain subjective complex complicated "
    "let let's still indeed no check"
)


def reply_end(reply: str) -> int:
    """Return the offset at which the model starts to make up a next question, or the reply's length if it does not."""
    has_closing_mark = re.search(r"####|\\boxed|(?i:final answer)", reply)
    start = len(reply) - len(reply.lstrip())
    declaration = _DECLARATION.search(reply, start + 1)
    for question in _NEXT_QUESTION.finditer(reply, start):
        # A worked solution may ask itself questions on the way to its result.
        has_numbers = re.search(r"\d", question[0])
        is_step = not has_numbers and _EQUATION.search(reply, question.end(), question.end() + 2 * NEAR)
        precedes_declaration = not declaration or declaration.start() > question.start()
        is_part_of_working = question["unlabelled"] and precedes_declaration and (is_step or has_closing_mark)
        if not is_part_of_working:
            return question.start()
    return len(reply)


def final_part(question: str, reply: str) -> tuple[CharRange, Literal["declared", "corrected", "whole"]]:
    """Return the range that follows the reply's last declaration or correction, and which of the two it follows."""
    text = reply[: reply_end(reply)].rstrip()
    declared = max(_declared_ranges(text), default=None)
    corrected = max(_corrected_ranges(text, question), default=None)
    if corrected and (not declared or corrected[0] > declared[0]):
        return corrected, "corrected"
    if declared:
        start, end = declared
        reasons = _REASONS.search(text, start + 1, end)
        if reasons:
            end = reasons.start()
        return (start, end), "declared"
    return (0, len(text)), "whole"


def _skip_punctuation(text: str, position: int) -> int:
    """Return the offset after any spaces and punctuation at `position`. The point of ".5" is not skipped."""
    punctuation = _PUNCTUATION.match(text, position)
    end = punctuation.end() if punctuation else position
    if end > position + 1 and re.match(r"\s\.\d", text[end - 2 : end + 1]):
        return end - 1
    return end


def _declared_ranges(text: str) -> Iterator[CharRange]:
    """Yield the range that each declaration announces: the inside of a box or a tag, or the rest of the text."""
    closing_braces = _closing_braces(text)
    for declaration in _DECLARATION.finditer(text):
        if declaration["box"]:
            start = declaration.end()
            end = closing_braces.get(start - 1, len(text))
        else:
            start = _skip_punctuation(text, declaration.end())
            end = len(text)
        if declaration[0].lower() == "<answer>":
            closing_tag = text.find("</answer>", start, start + 25 * NEAR)
            if closing_tag >= 0:
                end = closing_tag
        latex_text = re.match(r"\\(?:text\w*|mathrm)\{([^{}]+)\}\Z", text[start : min(end, start + NEAR)])
        if latex_text:
            end = start + latex_text.end(1)
            start += latex_text.start(1)
        if start >= end:
            continue
        # A label or a box always declares. "The answer is" may go on with a comment instead: "... is unclear".
        always_declares = declaration["label"] or declaration["box"]
        if always_declares or _offers_answer(text[start : start + NEAR], may_be_lower_case=True):
            yield start, end


def _closing_braces(text: str) -> dict[int, int]:
    """Map the offset of each opening brace to the offset of the brace that closes it."""
    open_braces = []
    closing_braces = {}
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        if brace[0] == "{":
            open_braces.append(brace.start())
        elif open_braces:
            closing_braces[open_braces.pop()] = brace.start()
    return closing_braces


def _corrected_ranges(text: str, question: str) -> Iterator[CharRange]:
    """Yield the rest of the text after each correction that replaces the earlier answer."""
    question_keys = [word.key for word in words(question)]
    is_yes_no_question = not AUXILIARIES.isdisjoint(question_keys[:1])
    known_keys = _COMMENTS.union(question_keys)
    for correction in _CORRECTION.finditer(text):
        before = text[max(correction.start() - NEAR, 0) : correction.start()]
        words_before = words(before)
        if not words_before:  # There is nothing to correct.
            continue
        start = _skip_punctuation(text, correction.end())
        after = text[start : start + NEAR]
        gives_new_answer = not _is_remark(after, known_keys) and _offers_answer(
            after, may_be_lower_case=words_before[-1].text.islower()
        )

        if not correction["firm"]:
            ahead = text[start : start + 5 * NEAR]
            is_reworked = _EQUATION.search(ahead) and not _CONFIRMED.search(ahead)
            gives_yes_or_no = is_yes_no_question and re.match(r"(?i:yes|no)\b", after)
            if gives_new_answer or is_reworked or gives_yes_or_no:
                yield start, len(text)
        elif correction["firm"].lower() in ("no", "nope"):
            # "Canberra. Sydney? No." drops Sydney alone.
            if not gives_new_answer and re.search(r"\w\w[.!]\s[^.!]*\?\W*\Z", before):
                continue
            # A "no" with nothing new after it is the answer itself.
            if is_yes_no_question or not _has_content(after):
                start = correction.start("firm")
            yield start, len(text)
        else:
            # A reply that ends in "my mistake" has withdrawn its answer, and only those words are left.
            if not after:
                start = correction.start("firm")
            yield start, len(text)


def _is_remark(text: str, known_keys: frozenset[str]) -> bool:
    """Whether the first sentence of `text` confirms or adds to an earlier answer.

    Asked for the capital, "Sydney is the capital" answers again. "Sydney is larger" and "so that holds" are remarks.
    """
    sentence = _SENTENCE_END.split(text)[0]
    if _CONFIRMED.search(sentence):
        return True
    statement = re.match(r"(?!(?i:it|that|the|I)\b)\D+? (?:is|was|are|were|has|had) (?P<predicate>.*)", sentence)
    if not statement:
        return False
    return any(word.key not in known_keys for word in words(statement["predicate"]))


def _has_content(text: str) -> bool:
    return any(word.key not in FUNCTION_WORDS and not word.key.endswith("n't") for word in words(text))


def _offers_answer(text: str, may_be_lower_case: bool) -> bool:
    """Whether `text` opens with an answer. "It is Sydney" and "14" do, and "let me check" does not."""
    sentence = _SENTENCE_END.split(text, maxsplit=1)[0]
    lead_in = _RESTATED.match(sentence)
    answer = sentence[lead_in.end() :] if lead_in else sentence
    first_clause = re.split(r"[,;] | because | since ", answer, maxsplit=1)[0]
    clause_words = words(first_clause)
    if not clause_words or re.match(r"[$\\]", answer):  # Symbols or LaTeX.
        return bool(answer.strip())
    if len(clause_words) > 1 and clause_words[0].key in ("about", "approximately", "around", "roughly", "probably"):
        clause_words = clause_words[1:]
    first = clause_words[0]
    if first.key in _COMMENTS and first.text not in ("A", "The"):
        return False
    return not first.text.islower() or len(first.key) == 1 or (may_be_lower_case and len(clause_words) <= 2)


_ASKS_FOR_AMOUNT = re.compile(
    r"\bhow (?:many|much|old|long|far|tall|high|fast)\b|\b(?:calculate|compute|evaluate|solve|simplify|find)\b"
    r"|\bwhat(?:['’]s| is| was| will| are| would| percent| fraction)",
    re.I,
)
_EQUATION = re.compile(r"\d[^=\n]{0,40}=[\s$£€]{0,200}+[-−\\]?\.?[\d\\f]|\b[a-z] ?= ?-?\d")
_ARITHMETIC = re.compile(
    r"\b(?:plus|minus|times|divided? by|multiply|multiplied by|subtract(?:ing)?|add(?:ing)?) \$?\d", re.I
)
_INFERENCE = re.compile(r"\b(?:makes?|gives?|leav(?:es|ing)|left|equals|so|therefore|thus|hence|altogether)\b", re.I)
# The opening of a sentence that explains or checks a result.
_ASIDE = re.compile(
    r"\W{0,9}(?:(?:this|that)(?: is|['’]s) because|because|note|(?:to |let['’]s )?(?:check|verify))\b", re.I
)
# The text before an amount that is only a circumstance: "for 3 days", "if he has 5", or anything in brackets.
_ADJUNCT = re.compile(
    r"\b(?:(?:from|for|in|after|with|at|per|on|over|than|out of|by|all|each|every|step|by \w+ing)(?: the)?\s+"
    r"|(?:because|since|if|when)\b[^,]*)\Z|\([^)]*\Z",
    re.I,
)
_DENIED = re.compile(r"(?:\bnot|n['’]t|\brather than|\binstead of)(?: be)?\s+\Z", re.I)


def final_amount(question: str, reply: str) -> Amount | None:
    """Return the number or formula that a reply declares or that its working arrives at. None for any other reply."""
    (start, end), mark = final_part(question, reply)
    text = " " * start + without_markup(reply[start:end])  # The padding keeps the reply's offsets.
    stated = [amount for amount in amounts(text) if not _DENIED.search(text[max(amount.start - 20, 0) : amount.start])]
    if not stated:
        return None
    by_sentence = _by_sentence(text, stated)
    first = stated[0]
    words_before = words(text[start : first.start])

    # "The answer is 12". A correction that goes on to calculate again announces nothing yet.
    is_announced = mark == "declared" or (mark == "corrected" and not _EQUATION.search(text))
    if is_announced and all(word.key in STOP_WORDS or len(word.key) == 1 for word in words_before):
        return _announced_result(text, by_sentence[0])

    # "12 apples. First she ...". The "1." of a numbered list is no answer.
    ends_sentence = re.match(r"[ .]*(?:[a-z]+[ .]*)?(?:\n|\Z)|\. ", text[first.end : first.end + NEAR])
    is_list_number = len(stated) > 1 and text.startswith("1. ", first.start)
    if not words_before and ends_sentence and not is_list_number:
        return first

    question_values = _question_values(question)
    if not _is_calculation(question, text, stated, question_values):
        return None
    without_asides = [row for row in by_sentence if not _ASIDE.match(text, _sentence_start(text, row[0].start))]
    main_sentences = without_asides or by_sentence
    closing_sentence = main_sentences[0] if is_announced else main_sentences[-1]
    counted_stems = _counted_stems(question)
    # Reversed, so that the later amount wins a tie.
    return max(
        reversed(closing_sentence),
        key=lambda amount: _result_score(text, reply, amount, counted_stems, question_values),
    )


def _by_sentence(text: str, stated: list[Amount]) -> list[list[Amount]]:
    """Group the amounts of `text` by the sentence that they stand in."""
    groups = [stated[:1]]
    for previous, amount in pairwise(stated):
        if _SENTENCE_END.search(text, previous.end, amount.start):
            groups.append([])
        groups[-1].append(amount)
    return groups


def _announced_result(text: str, sentence: list[Amount]) -> Amount:
    """Return a sentence's first amount or, if that opens a calculation such as "3 packs × 4 = 12", its last side."""
    result = sentence[0]
    for previous, amount in pairwise(sentence):
        gap = text[previous.end : amount.start]
        if re.search(r"[,;(]|\b(?:or|and|because|since|as)\b", gap):
            break
        if re.search(r"=|≈|\\approx|\bequals\b", gap) or (result.value is None and gap.strip() == "is"):
            result = amount
    return result


def _question_values(question: str) -> set[Fraction | None]:
    """Return the values that a question gives to calculate with, and None among them if it has a formula."""
    return {
        amount.value
        for amount in amounts(without_markup(question))
        # The word "one" is mostly a pronoun: "which one".
        if not _is_year(amount) and question[amount.start : amount.end].lower() != "one"
    }


def _is_calculation(question: str, text: str, stated: list[Amount], question_values: set[Fraction | None]) -> bool:
    """Whether a reply is a calculation, whose result comes last. A recalled fact comes first, before other numbers."""
    if _EQUATION.search(text):
        return True
    if question and not _ASKS_FOR_AMOUNT.search(question):
        return False
    offers_options = re.search(r"\d,? or \d+\W*\Z", question)
    is_problem = (len(question_values) > 1 and not offers_options) or None in question_values
    has_formula = any(amount.value is None for amount in stated)
    if is_problem or (question and has_formula):
        return True
    may_be_problem = bool(question_values) or not question
    has_steps = _ARITHMETIC.search(text) or (may_be_problem and _INFERENCE.search(text))
    return bool(has_steps) and sum(not _is_year(amount) for amount in stated) > 2


def _is_year(amount: Amount) -> bool:
    return amount.value is not None and amount.end - amount.start == 4 and 1500 <= amount.value <= 2100


def _sentence_start(text: str, position: int) -> int:
    start = max(position - 3 * NEAR, 0)
    return max((match.end() for match in _SENTENCE_END.finditer(text, start, position)), default=start)


def _counted_stems(question: str) -> set[str]:
    """Return the stems of what the question's last "how many" counts: "red" and "pen" for "how many red pens"."""
    phrases = re.findall(r"(?i)how many ((?:\w+ ?){1,2})", question)
    if not phrases:
        return set()
    return {stem(word) for word in words(phrases[-1]) if word.key not in FUNCTION_WORDS}


def _result_score(
    text: str, reply: str, amount: Amount, counted_stems: set[str], question_values: set[Fraction | None]
) -> float:
    """Score how likely an amount is to be a calculation's result. `text` is `reply` without its markup."""
    before = _SENTENCE_END.split(text[max(amount.start - NEAR, 0) : amount.start])[-1]
    after = _SENTENCE_END.split(text[amount.end : amount.end + NEAR])[0]
    bold_marks_before = reply.count("**", max(amount.start - len(before), 0), amount.start)
    is_number = amount.value is not None
    score = 0.0
    if bold_marks_before % 2 == 1:  # In bold type.
        score += 4
    if before.rstrip().endswith(("=", "≈")):
        score += 4
    if any(stem(word) in counted_stems for word in words(after)[:2]):
        score += 1.5
    if re.match(r"[^,;]*=", after):  # An operand.
        score -= 5
    if _ADJUNCT.search(before):
        score -= 3
    if is_number and text[amount.start].isalpha():  # Spelt out.
        score -= 2.5
    if is_number and amount.value in question_values:
        score -= 2
    return score


def before_cut(question: str, reply: str) -> str:
    """Return the finished sentences or clauses of a truncated reply, or "" if its answer may be still to come."""
    finished_sentences = sentences(reply)
    # A full stop after a digit may be a decimal point, so it finishes no sentence.
    if not re.search(r"[^\W\d][.!?]\W*\Z", reply):
        finished_sentences = finished_sentences[:-1]
    if finished_sentences:
        _, end = finished_sentences[-1]
    else:
        end = max(reply.rfind(", "), 0)
    finished = reply[:end]

    _, mark = final_part(question, finished)
    if mark == "declared":
        return finished
    is_problem = _ASKS_FOR_AMOUNT.search(question) and sum(not _is_year(amount) for amount in amounts(question)) > 1
    is_preamble = len(finished_sentences) == 1 and finished.endswith((":", "!", "?"))
    if is_problem or is_preamble or _EQUATION.search(reply):
        return ""
    return finished
