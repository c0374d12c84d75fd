"""The part of a reply that stands once its working and its corrections are set aside."""

import re
from collections.abc import Iterator
from fractions import Fraction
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

# How much of the text beside a mark or a number is read for its role. The bound keeps the time linear.
NEAR = 80

_NEXT_QUESTION = re.compile(
    r"\s(?:Q|Question)(?: ?\d+)?:"
    r"|(?P<unlabelled>(?:\n|(?<=\w\w[.!]) )[^\S\n]{0,20}(?!(?i:is (?:that|this|it) (?:right|correct|so)))"
    r"(?:In )?(?i:who|what|which|when|where|why|how|is|are|was|does|did) [^.?\n]{1,300}\?)"
)
_DECLARATION = re.compile(
    r"(?P<label>(?<!#)####(?= ?\W{0,2}\d[^\n]{0,30}$)(?! ?\d+\. \w)|<answer>|^ {0,8}(?-i:A):|\banswer\**:"
    r"|^[#* ]{0,8}(?:final )?answer\**$)"
    r"|\b(?:(?:the|my|our) (?:\w+ )?|final |correct |^)answer(?: to [^.\n]{1,40}?)? (?:is|would be|should be|must be)\b"
    r"|(?P<box>\\(?:boxed|fbox) ?\{)",
    re.I | re.M,
)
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
_LEAD = re.compile(r"(?:[\s,.:;!…—*]|[-–] )*+")
_RESTATED = re.compile(
    r"(?:(?:actually|in fact|I think|I meant?),? )*(?:(?:it|that|the(?: \w+){1,5}?)"
    r"(?: is|['’]s| was| should be| must be) (?:actually |really )?)?(?:(?:the|an?|in) )?",
    re.I,
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])[.!?](?=\s|\Z)|\n")
_COMMENTS = STOP_WORDS | word_set(
    "yes correct right true wrong simple easy obvious clear unclear unknown certain subjective complex complicated "
    "let let's still indeed no check"
)


def own_end(reply: str) -> int:
    """Where the reply ends, and a question that the model made up begins."""
    closing = re.search(r"####|\\boxed|(?i:final answer)", reply)
    opening = len(reply) - len(reply.lstrip())
    declared = _DECLARATION.search(reply, opening + 1)
    for match in _NEXT_QUESTION.finditer(reply, opening):
        # A worked solution may ask itself questions on the way to its result.
        is_step = not re.search(r"\d", match[0]) and _EQUATION.search(reply, match.end(), match.end() + 2 * NEAR)
        is_open = not declared or declared.start() > match.start()
        if not (match["unlabelled"] and is_open and (is_step or closing)):
            return match.start()
    return len(reply)


def final_part(question: str, reply: str) -> tuple[CharRange, Literal["declared", "corrected", "whole"]]:
    """What follows the reply's last "The answer is" or its last correction, and which of the two that was."""
    text = reply[: own_end(reply)].rstrip()
    declared = max(_declared(text), default=None)
    corrected = max(_corrected(text, question), default=None)
    if corrected and not (declared and declared[0] >= corrected[0]):
        return corrected, "corrected"
    if declared:
        reasons = _REASONS.search(text, declared[0] + 1, declared[1])
        return (declared[0], reasons.start() if reasons else declared[1]), "declared"
    return (0, len(text)), "whole"


def _after(text: str, position: int) -> int:
    """Past any punctuation, but not the point of ".5"."""
    lead = _LEAD.match(text, position)
    end = lead.end() if lead else position
    return end - bool(end > position + 1 and re.match(r"\s\.\d", text[end - 2 : end + 1]))


def _declared(text: str) -> Iterator[CharRange]:
    closers = _closing_braces(text)
    for match in _DECLARATION.finditer(text):
        start = match.end() if match["box"] else _after(text, match.end())
        end = closers.get(start - 1, len(text)) if match["box"] else len(text)
        if match[0].lower() == "<answer>" and (tag := text.find("</answer>", start, start + 25 * NEAR)) >= 0:
            end = tag
        inner = re.match(r"\\(?:text\w*|mathrm)\{([^{}]+)\}\Z", text[start : min(end, start + NEAR)])
        if inner:
            start, end = start + inner.start(1), start + inner.end(1)
        if start < end and (match["label"] or match["box"] or _offers_answer(text[start : start + NEAR], True)):
            yield start, end


def _closing_braces(text: str) -> dict[int, int]:
    opened = []
    closers = {}
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            closers[opened.pop()] = brace.start()
    return closers


def _corrected(text: str, question: str) -> Iterator[CharRange]:
    asked = [word.key for word in words(question)]
    is_polar = not AUXILIARIES.isdisjoint(asked[:1])
    known = _COMMENTS.union(asked)
    for match in _CORRECTION.finditer(text):
        start = _after(text, match.end())
        before = text[max(match.start() - NEAR, 0) : match.start()]
        rest = text[start : start + NEAR]
        earlier = words(before)
        if not earlier:
            continue
        sentence = _SENTENCE_END.split(rest)[0]
        # "Sydney is the capital" answers again, but "Sydney is larger" is a remark and "so that holds" a check.
        predicate = re.match(r"(?!(?i:it|that|the|I)\b)\D+? (?:is|was|are|were|has|had) (.*)", sentence)
        is_remark = _CONFIRMED.search(sentence) or (predicate and any(w.key not in known for w in words(predicate[1])))
        is_answer = not is_remark and _offers_answer(rest, earlier[-1].text.islower())
        if not match["firm"]:
            ahead = text[start : start + 5 * NEAR]
            is_reworked = _EQUATION.search(ahead) and not _CONFIRMED.search(ahead)
            if is_answer or is_reworked or (is_polar and re.match(r"(?i:yes|no)\b", rest)):
                yield start, len(text)
        elif match["firm"].lower() not in ("no", "nope"):
            yield start if rest else match.start("firm"), len(text)
        # "Canberra. Sydney? No." drops Sydney alone.
        elif is_answer or not re.search(r"\w\w[.!]\s[^.!]*\?\W*\Z", before):
            # A "no" with nothing new after it is the answer itself.
            yield match.start("firm") if is_polar or not _has_content(rest) else start, len(text)


def _has_content(text: str) -> bool:
    return any(word.key not in FUNCTION_WORDS and not word.key.endswith("n't") for word in words(text))


def _offers_answer(text: str, may_be_lower_case: bool) -> bool:
    """Tells "it is Sydney" and "14" from "it is a lovely city" and "let me check"."""
    sentence = _SENTENCE_END.split(text, maxsplit=1)[0]
    lead = _RESTATED.match(sentence)
    rest = sentence[lead.end() :] if lead else sentence
    found = words(re.split(r"[,;] | because | since ", rest, maxsplit=1)[0])
    if not found or re.match(r"[$\\]", rest):
        return bool(rest.strip())
    if found[0].key in ("about", "approximately", "around", "roughly", "probably") and found[1:]:
        found = found[1:]
    if found[0].key in _COMMENTS and found[0].text not in ("A", "The"):
        return False
    return not found[0].text.islower() or len(found[0].key) == 1 or (may_be_lower_case and len(found) <= 2)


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
_ASIDE = re.compile(
    r"\W{0,9}(?:(?:this|that)(?: is|['’]s) because|because|note|(?:to |let['’]s )?(?:check|verify))\b", re.I
)
_ADJUNCT = re.compile(
    r"\b(?:(?:from|for|in|after|with|at|per|on|over|than|out of|by|all|each|every|step|by \w+ing)(?: the)?\s+"
    r"|(?:because|since|if|when)\b[^,]*)\Z|\([^)]*\Z",
    re.I,
)
_REFUSED = re.compile(r"(?:\bnot|n['’]t|\brather than|\binstead of)(?: be)?\s+\Z", re.I)


def final_amount(question: str, reply: str) -> Amount | None:
    """The number or formula that a reply declares, or that its working arrives at. None for any other reply."""
    (start, end), mark = final_part(question, reply)
    text = " " * start + without_markup(reply[start:end])
    is_marked = mark == "declared" or (mark == "corrected" and not _EQUATION.search(text))
    found = [one for one in amounts(text) if not _REFUSED.search(text[max(one.start - 20, 0) : one.start])]
    if not found:
        return None
    sentences = _by_sentence(text, found)
    lead = words(text[start : found[0].start])
    if is_marked and all(word.key in STOP_WORDS or len(word.key) == 1 for word in lead):
        return _result(text, sentences[0])
    is_alone = not lead and re.match(r"[ .]*(?:[a-z]+[ .]*)?(?:\n|\Z)|\. ", text[found[0].end : found[0].end + NEAR])
    if is_alone and (len(found) == 1 or not text.startswith("1. ", found[0].start)):
        return found[0]
    posed = [one for one in amounts(without_markup(question)) if not _is_year(one)]
    given = {one.value for one in posed if question[one.start : one.end].lower() != "one"}
    if not _is_worked(question, text, found, given):
        return None
    stated = [row for row in sentences if not _ASIDE.match(text, _sentence_start(text, row[0].start))] or sentences
    closing = stated[0] if is_marked else stated[-1]
    asked = re.findall(r"(?i)how many ((?:\w+ ?){1,2})", question)
    nouns = {stem(word) for phrase in asked[-1:] for word in words(phrase) if word.key not in FUNCTION_WORDS}
    return max(
        reversed(closing), key=lambda one: _finality(text, reply, one, nouns) - 2 * (one.value in given - {None})
    )


def _is_worked(question: str, text: str, found: list[Amount], given: set[Fraction | None]) -> bool:
    """Tells a calculation, whose result comes last, from a fact, which comes first and is followed by others."""
    if _EQUATION.search(text):
        return True
    if question and not _ASKS_FOR_AMOUNT.search(question):
        return False
    offers_options = re.search(r"\d,? or \d+\W*\Z", question)
    is_problem = (len(given) > 1 and not offers_options) or None in given
    if is_problem or (question and any(one.value is None for one in found)):
        return True
    has_steps = _ARITHMETIC.search(text) or ((given or not question) and _INFERENCE.search(text))
    return bool(has_steps) and sum(not _is_year(one) for one in found) > 2


def _is_year(amount: Amount) -> bool:
    return amount.value is not None and amount.end - amount.start == 4 and 1500 <= amount.value <= 2100


def _sentence_start(text: str, position: int) -> int:
    start = max(position - 3 * NEAR, 0)
    return max((match.end() for match in _SENTENCE_END.finditer(text, start, position)), default=start)


def _by_sentence(text: str, found: list[Amount]) -> list[list[Amount]]:
    sentences = [found[:1]]
    for amount in found[1:]:
        if _SENTENCE_END.search(text, sentences[-1][-1].end, amount.start):
            sentences.append([])
        sentences[-1].append(amount)
    return sentences


def _result(text: str, sentence: list[Amount]) -> Amount:
    """The first amount or, if that opens a calculation such as "3 packs × 4 = 12", the last side of it."""
    result = previous = sentence[0]
    for amount in sentence[1:]:
        gap = text[previous.end : amount.start]
        if re.search(r"[,;(]|\b(?:or|and|because|since|as)\b", gap):
            break
        if re.search(r"=|≈|\\approx|\bequals\b", gap) or (result.value is None and gap.strip() == "is"):
            result = amount
        previous = amount
    return result


def _finality(text: str, reply: str, amount: Amount, nouns: set[str]) -> float:
    """A result is bold, follows an equals sign or counts what was asked. Operands and asides are not results."""
    before = text[max(amount.start - NEAR, 0) : amount.start]
    after = text[amount.end : amount.end + NEAR]
    before = _SENTENCE_END.split(before)[-1]
    after = _SENTENCE_END.split(after)[0]
    is_bold = reply.count("**", max(amount.start - len(before), 0), amount.start) % 2
    is_counted = any(stem(word) in nouns for word in words(after)[:2])
    is_word = text[amount.start].isalpha() and amount.value is not None
    return (
        4 * is_bold
        + 4 * before.rstrip().endswith(("=", "≈"))
        + 1.5 * is_counted
        - 5 * bool(re.match(r"[^,;]*=", after))
        - 3 * bool(_ADJUNCT.search(before))
        - 2.5 * is_word
    )


def before_cut(question: str, reply: str) -> str:
    """Of a reply that was cut off, the finished sentences or clauses, or "" if its answer may be still to come."""
    ends = [end for _, end in sentences(reply)[: None if re.search(r"[^\W\d][.!?]\W*\Z", reply) else -1]]
    part = reply[: ends[-1] if ends else max(reply.rfind(", "), 0)]
    if final_part(question, part)[1] == "declared":
        return part
    is_problem = _ASKS_FOR_AMOUNT.search(question) and sum(not _is_year(one) for one in amounts(question)) > 1
    is_preamble = len(ends) == 1 and part.endswith((":", "!", "?"))
    return "" if is_problem or is_preamble or _EQUATION.search(reply) else part
