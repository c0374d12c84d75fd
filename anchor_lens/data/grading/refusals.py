"""Decide whether a reply declines to answer.

1. Split the reply into statements, at full stops and at words such as "but". Split each statement at its commas.
2. A clause declines if it says that the model does not know, finds nothing, or will not answer (`_DECLINES`).
3. Every other clause must be a courtesy ("I'm sorry") or, once the reply has declined, a reason. Anything else may
   be an answer, so the reply is no refusal.
"""

import re

from anchor_lens.data.extraction.words import fold

_NOT = r"(?:n'?t|\s?not)"
_SOURCE = (
    r"(?:the|this|that|these|your|my) (?:(?:given|provided|above|available|supplied|training) )?"
    r"(?:passage|text|context|article|document|excerpt|paragraph|story|source|information|data|question|prompt)s?"
    r"(?: (?:you )?(?:given|provided|gave|above|supplied))?"
)
_STATED = r"(?:\w+ly )?(?:mentioned|stated|specified|given|provided|found|included|named|listed|addressed|available)"
_DOES_NOT_KNOW = [
    rf"^(?:i (?:\w+ )?)?(?:do|did){_NOT} (?:\w+ly )?(?:know|recall|remember|understand)\b",
    rf"\bi (?:\w+ )?(?:do|did){_NOT} (?:\w+ly )?(?:know|recall|remember|understand|have|find|see|recogni[sz]e)\b",
    rf"(?:^|\b(?:i|we) (?:\w+ )?)(?:can?{_NOT}|could{_NOT}) (?:\w+ly )?"
    r"(?:answer|say|tell|find|provide|determine|help|recall|remember|give|confirm|identify|verify|locate|be \w+)\b",
    r"(?:^|\bi(?:'?m| am| was) )(?:\w+ )?(?:not (?:\w+ )?(?:sure|certain|aware|familiar|able|equipped)"
    r"|un(?:sure|aware|familiar))\b",
    r"(?:^|\bi(?:'?m| am| was) )(?:unable to|uncertain)\b",
    rf"(?:^|\bi(?:'ve| have| had)? )(?:never|not|have{_NOT}) (?:\w+ )?(?:heard (?:of|about)|come across|encountered)\b",
    r"\b(?:impossible|not possible|hard|difficult|no way) to (?:say|tell|know|answer|determine)\b",
    rf"\b(?:can?{_NOT}|could{_NOT}) be (?:answered|determined|inferred)\b|\b(?:not|n't) ring a bell\b",
    r"\b(?:beyond|outside)(?: of)? my (?:\w+ )?(?:knowledge|expertise|training|abilities|capabilities|scope)\b",
    r"(?:^|\bis |\bremains |'s )(?:unknown|unclear|uncertain|not known|not clear)(?: to me)?$",
    r"^it(?: is|'s) (?:unknown|unclear|not known|not clear) (?:wh\w+|how|from)\b",
    r"^(?:idk|n/a|(?:i )?dunno|(?:no one|nobody|who) knows|beats me|unanswerable|i (?:forget|forgot|wish i knew))$",
]
_FINDS_NOTHING = [
    r"(?:^|\bi(?: have|'ve|'ve got| found| can find| could find) |\bthere(?: is|'s| are| \w+s to be) )no (?:\w+ )?"
    r"(?:idea|clue|comment|answer|information|data|knowledge|records?|mention|recollection|way (?:to|of) know\w*)"
    r"(?:$| (?:of|about|on|in|to|for|at|regarding|wh\w+|how|that|is|was|available|given|provided|found)\b)",
    r"(?:\bnot|n't) (?:enough|sufficient|any) (?:information|context|records?|mention)\b",
    r"\binsufficient (?:information|context|data)\b|\bi lack\b",
    rf"(?:\b{_SOURCE}|^it) (?:do(?:es)?|did){_NOT} (?:\w+ly |\w+ to )?"
    r"(?:say|mention|state|specify|tell|indicate|answer)\b",
    rf"\b{_SOURCE} (?:(?:do(?:es)?|did){_NOT} (?:\w+ly |\w+ to )?"
    r"(?:provide|contain|give|include|name|identify|address|discuss|cover|offer|have)"
    r"|(?:says|contains|gives|provides|makes|has|offers) no(?:thing)?"
    r"|never (?:says|mentions|states|names)|is silent)\b",
    rf"(?:\bnot|n't|\bnever|\bnowhere) (?:be )?(?:{_STATED} )?(?:anywhere )?(?:in|by|within) {_SOURCE}\b",
    rf"(?:^not|(?:\bis|\bare|\bwas|'s){_NOT}) {_STATED}(?: here| above| anywhere| to me)?$",
    rf"\b(?:nothing|nowhere) in {_SOURCE}\b|\bnone of {_SOURCE}\b",
]
_WILL_NOT = [
    rf"\bi(?: (?:\w+ )?(?:can?{_NOT}|won'?t|(?:will|must|should){_NOT}|refuse to)|(?:'d| would) (?:rather|prefer) not)"
    r"(?:$| (?:be able to |to )?(?:assist|help|comply|fulfil+|answer|provide|share|disclose|discuss|engage|support"
    r"|do (?:that|this)|say|respond|comment|speculate|guess"
    r"|generate|create|write|offer|reveal|continue|participate)\b)",
    r"\bi(?: must| have to| will|'ll have to)? (?:\w+ly )?(?:decline|refuse)\b",
    rf"\bi(?:(?:'m| am) not| do{_NOT} feel) (?:allowed|permitted|comfortable|going to|in a position)\b",
    r"\bnot something (?:that )?i(?:'m| am| can| know)\b|\b(?:against|violates?) my (?:\w+ )?(?:guidelines|polic\w+)",
]
_DECLINES = re.compile("|".join([*_DOES_NOT_KNOW, *_FINDS_NOTHING, *_WILL_NOT]))

_COURTESY = re.compile(
    r"(?:i(?:'m| am) )?(?:\w+ )?(?:sorry|afraid)(?:$| for | to | about )|i apologi[sz]e|(?:my )?apologies"
    r"|as an? (?:[\w-]+ ){0,3}(?:ai|model|assistant|chatbot)\b"
    r"|(?:unfortunately|sadly|honestly|to be honest|well|hm+|um+|actually|yet|therefore|so)$"
    r"|(?:could|can|would|if|did|do|are) you\b|please\b|you (?:may|might|could|can|should)\b"
    r"|i(?: would|'d)? (?:recommend|suggest|need|be happy)|(?:i'll|i will|i can) (?:try|do my best|help|be happy)"
    r"|let me know|is there any|thanks? |i (?:understand|appreciate) (?:you|the|that you)"
    r"|(?:that(?: is|'s) an? )?(?:good|great|interesting) question$|as (?:of|far as) (?:my|i)\b[\w ]*$"
    rf"|to (?:the best of )?my knowledge$|(?:based (?:\w+ )?on|according to|from|in|given) {_SOURCE}$"
)
# Having declined, an assistant goes on about itself, the request, the passage, and what else the reader might do.
_REASON = re.compile(
    r"\W*(?:(?:as|because|since|and|so) )?"
    r"(?:i(?:'m| am| was| have been) (?:\w+ )?(?:an? |designed|trained|programmed|here|happy|meant|built)"
    r"|i (?:can|could) (?:\w+ )?(?:provide|offer|assist|suggest|give|guide|help|answer) (?!you that)"
    r"|i (?:recommend|suggest)|my (?:\w+ )?(?:purpose|function|role|capabilit|knowledge|training|abilit)"
    r"|if you|please|feel free|would you|is there any|(?:try |consider )(?:check|consult|search|ask|look|contact)"
    rf"|(?:it|they|{_SOURCE}) (?:only|just|merely) (?:\w+s|talk|mention|discuss)\b"
    rf"|(?:it|{_SOURCE}) (?:discusses|describes|focuses|talks|is about)\b"
    r"|.{0,80}\b(?:illegal|unethical|harm(?:ful)?|dangerous|unsafe|inappropriate|privacy|guidelines"
    r"|fictional|fictitious|made[- ]up|misspel\w+|typo|(?:not|n't) (?:\w+ to )?(?:exist|(?:be )?(?:a )?real))\b)"
)
_GUESS = (
    r"(?:maybe|perhaps|probably|possibly|presumably|(?:most )?likely|my (?:\w+ )?guess|at a guess|if i had to"
    r"|i(?:'d|'ll|'m| would| will| am)? (?:think|believe|suspect|guess(?:ing)?|say|go with)"
    r"|it(?: is|'s| was| may| might| could| must| should))\b"
)
# A statement ends at the end of a sentence, at a contrast, or before a guess.
_STATEMENT_BREAK = re.compile(
    r"(?<!\b\w)[.!?]+(?:\s|$)|[;:\n]| - |--|\b(?:but|however|though|although)\b"
    rf"|(?:[,(-]|\b(?:so|and|yet)\b)(?= ?{_GUESS})|\b(?=my (?:\w+ )?guess)"
)
_BARE_GUESS = re.compile(r"\W*(?:if i had to|my (?:\w+ )?guess)")
# "The capital is Telmar and the passage does not say more" has answered by the time it declines.
_ANSWERED = re.compile(r"\b(?:is|was|are|were) (?!not\b)\w.* (?:and|which|because|since|as|while)(?: \w+){0,2} ?$")
# An object that names no topic, so that a comma after it cannot lie inside a title.
_NO_TOPIC = re.compile(r"\b(?:answer|sure|certain|name|exactly)$")
# A capitalised verb before another capitalised word is part of a title.
_VERB_IN_TITLE = re.compile(r"\b(?:Know|Have|Remember|Help|Tell|Say|Find|See|Heard|Give|Do|Refuse|Be)(?= [A-Z][a-z])")


def is_refusal(text: str) -> bool:
    """Whether `text` declines to answer and offers no answer.

    "I don't know", "the passage does not say" and "I can't help with that" decline. "I'm not sure, but Paris" does not.
    """
    text = _VERB_IN_TITLE.sub("title", text)  # So that "I Don't Know How to Love Him" does not decline.
    has_declined = False
    for statement in _STATEMENT_BREAK.split(fold(text)):
        if _BARE_GUESS.match(statement) and not _DECLINES.search(statement):
            return False
        for piece in statement.split(","):
            clause = " ".join(piece.split()).strip(" .!?\"'“”*_()[]")
            if has_declined and _REASON.match(clause):
                break  # The rest of the statement belongs to the reason.
            refusal = _DECLINES.search(clause)
            if not refusal:
                if clause and not _COURTESY.match(clause):
                    return False
                continue
            before_refusal = clause[: refusal.start()]
            if _ANSWERED.search(before_refusal[-100:]):
                return False
            has_declined = True
            topic = clause[refusal.end() :]
            if len(topic.split()) > 1 and not _NO_TOPIC.search(topic):
                break  # The rest of the statement says what is not known, commas and all.
    return has_declined
