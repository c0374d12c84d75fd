"""Tell a refusal from an answer."""

import re

from anchor_lens.data.extraction.words import fold

_NOT = r"(?:n'?t|\s?not)"
_DECLINES = re.compile(
    "|".join(
        [
            rf"^(?:i (?:\w+ )?)?(?:do|did){_NOT} (?:\w+ly )?(?:know|recall|remember|understand)\b",
            rf"\bi (?:\w+ )?(?:do|did){_NOT} (?:\w+ly )?(?:know|recall|remember|understand|have|find)\b",
            rf"(?:^|\bi (?:\w+ )?)(?:can?{_NOT}|could{_NOT}) (?:\w+ly )?"
            r"(?:answer|say|tell|find|provide|determine|help|recall|remember|give|confirm|identify|be \w+)\b",
            r"(?:^|\bi(?:'?m| am| was) )(?:not (?:\w+ )?(?:sure|certain|aware|familiar|able)|unsure)\b",
            r"(?:^|\bi(?:'?m| am| was) )unable to\b",
            r"(?:^|\bi have |\bthere is )no (?:idea|clue|comment|answer|information|way (?:to|of) know\w*)\b",
            r"\b(?:not enough|insufficient) (?:information|context)\b",
            r"\b(?:impossible|not possible|hard) to (?:say|tell|know|answer|determine)\b",
            r"^(?:(?:it|that|this|the answer)(?: is|'s) )?(?:unknown|unclear|uncertain|not known)$",
            r"^(?:idk|n/a|(?:i )?dunno|(?:no one|nobody|who) knows)$",
        ]
    )
)
# Courtesies that come with a refusal.
_COURTESY = re.compile(
    r"(?:i(?:'m| am) )?(?:\w+ )?(?:sorry|afraid)$|i apologi[sz]e|my apologies|as an? (?:ai|language model)"
    r"|(?:unfortunately|honestly|to be honest|well|hm+|um+|actually|yet)$|(?:could|can|would|if) you\b"
    r"|please\b|you (?:may|might|could|can|should)\b|i(?: would|'d)? (?:recommend|suggest|need|be happy)"
    r"|(?:i'll|i will|i can) (?:try|do my best|help|be happy)|let me know|is there any"
)
_TURN = re.compile(
    r"(?<!\b\w)[.!?]+(?:\s|$)|[;:\n]| - |\b(?:but|however|though|although)\b"
    r"|,(?= (?:maybe|perhaps|probably|possibly|i think|i guess|it is|it's))"
)
_TITLE = re.compile(r"\b(?:Know|Have|Remember|Help|Tell|Say|Find) [A-Z][a-z]")


def is_refusal(text: str) -> bool:
    """Whether `text` declines to answer and offers no answer, as "I'm not sure, but Paris" does."""
    if _TITLE.search(text):  # "I Don't Know How to Love Him"
        return False
    declined = False
    for sentence in _TURN.split(fold(text)):
        for piece in sentence.split(","):
            clause = " ".join(piece.split()).strip(" .!?\"'“”*_()[]")
            refusal = _DECLINES.search(clause)
            if clause and not refusal and not _COURTESY.match(clause):
                return False
            declined = declined or refusal is not None
            if refusal and len(clause[refusal.end() :].split()) > 2:
                break  # The rest of the sentence says what is not known, commas and all.
    return declined
