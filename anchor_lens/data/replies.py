"""Finds the reasoning and the answer in what a model wrote, however its family marks them.

`split_reply` works in four steps:

1. If the model answered before it opened any reasoning, and a stop ended that answer, the rest is ignored.
2. If the reasoning is still open at the end of the text, there is no answer yet.
3. Otherwise the answer follows the last mark that closes reasoning. It starts after any role header, empty label or
   `<answer>` tag, and ends at the first stop string, special token or closing tag.
4. If nothing follows the reasoning, an answer from before the reasoning is taken.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_BLOCK = r"(?:\w+:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPENS = (
    rf"<{_BLOCK}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|start_thinking|inner_prefix)\|>"
    r"|<\|channel>thought"  # Gemma 4
    r"|<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?"  # gpt-oss
)
_CLOSES = (
    rf"</{_BLOCK}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|end_thinking|inner_suffix)\|>"
    r"|<channel\|>"
    r"|<\|channel\|>final.{0,40}?<\|message\|>|assistantfinal"  # the latter when decoded without special tokens
    r"|Here is my response:"  # Granite 3.2
)
_OPEN = re.compile(_OPENS, re.IGNORECASE)
_CLOSE = re.compile(_CLOSES, re.IGNORECASE)
_ANSWER_TAG = re.compile(r"<(?:answer|response|final_answer)>|<\|(?:begin_of_solution|start_response)\|>", re.I)
# A reply may come from another model, so the tokenizer at hand does not know all of its special tokens.
_TOKEN = (
    r"<[|｜][\w▁]{1,40}[|｜]>|</s>|<(?:eos|pad|end_of_turn|turn\||seed:eos)>|\[\|endofturn\|\]"
    r"|(?i:</(?:answer|response|final_answer)>)"
)
_END = re.compile(_TOKEN)
# What may come before an answer: white space, start tokens and role headers.
_LEAD = re.compile(
    r"(?:\s|<s>|<bos>|<\|(?:begin_of_text|startoftext)\|>|<\|assistant\|>|<\|im_start\|>assistant|<start_of_turn>model"
    r"|<\|start_header_id\|>assistant<\|end_header_id\|>"
    r"|(?:A|Answer|Best answer|The answer is)?: *(?:\n|\Z))*+"  # a label with nothing after it on its line
)
_NEXT_QUESTION = re.compile(r"(?:Q|Question|Passage):")


@dataclass(frozen=True)
class Reply:
    """Where the parts of a continuation lie, in characters."""

    thinking: tuple[int, int] | None
    answer: tuple[int, int] | None
    """None while the reasoning is still open."""
    stopped: bool
    """Whether the text itself shows that the answer is over, as a stop string or an end token does."""


def split_reply(text: str, stop: Sequence[str] = (), thinking: bool = False, special: Sequence[str] = ()) -> Reply:
    """Find the reasoning and the answer. The answer holds no tag or end token, and no stop counts before it begins.

    Args:
        text: What the model wrote.
        stop: Strings that end the answer.
        thinking: Whether the prompt has already opened the reasoning.
        special: The tokenizer's special tokens, which end the answer too.
    """
    opening = _OPEN.search(text)
    closings = list(_CLOSE.finditer(text))

    # 1. An answer before the reasoning.
    early_reply = None
    starts_inside_reasoning = thinking or (opening and closings and closings[0].start() < opening.start())
    if opening and not starts_inside_reasoning:
        early_reply = _find_answer(text[: opening.start()], 0, stop, special)
        if early_reply.stopped and _has_answer(early_reply):
            return early_reply

    # 2. Reasoning that never ends.
    reasoning_end = closings[-1].end() if closings else 0
    if _OPEN.search(text, reasoning_end) or (thinking and not closings):
        return Reply((0, len(text)), None, stopped=False)

    # 3. The answer after the reasoning.
    reply = _find_answer(text, reasoning_end, stop, special)

    # 4. The model answered, then reasoned, and added nothing.
    if opening and early_reply and _has_answer(early_reply) and not _has_answer(reply):
        return Reply((opening.start(), reasoning_end), early_reply.answer, reply.stopped)

    has_reasoning = closings and closings[-1].start() > 0
    return Reply((0, reasoning_end), reply.answer, reply.stopped) if has_reasoning else reply


def _find_answer(text: str, start: int, stop: Sequence[str], special: Sequence[str]) -> Reply:
    """Find the answer from `start` on. Any text before an `<answer>` tag counts as reasoning."""
    answer_start = _skip_lead(text, start)
    if "\n" in text[start:answer_start] and _NEXT_QUESTION.match(text, answer_start):
        # The model went on to another question without answering.
        return Reply(None, (answer_start, answer_start), stopped=True)

    reasoning = None
    tags = list(_ANSWER_TAG.finditer(text, answer_start))
    if tags:
        last_tag = tags[-1]
        if answer_start < last_tag.start():
            reasoning = (answer_start, last_tag.start())
        start = last_tag.end()
        answer_start = _skip_lead(text, start)

    # A stop string that is white space, such as a line break, counts only once the answer has begun.
    ends = [text.find(string, answer_start if string.isspace() else start) for string in stop]
    ends += [text.find(token, answer_start) for token in special]
    end_token = _END.search(text, answer_start)
    if end_token:
        ends.append(end_token.start())
    first_end = min((end for end in ends if end >= 0), default=None)
    answer = text[answer_start:first_end].rstrip()
    return Reply(reasoning, (answer_start, answer_start + len(answer)), stopped=first_end is not None)


def may_stop(ending: str, stop: Sequence[str], special: Sequence[str]) -> bool:
    """Whether the end of a reply has anything at which `split_reply` could find the reply stopped."""
    has_string = any(string in ending for string in (*stop, *special))
    return has_string or bool(_END.search(ending) or _NEXT_QUESTION.search(ending))


def _skip_lead(text: str, start: int) -> int:
    lead = _LEAD.match(text, start)
    return lead.end() if lead else start


def _has_answer(reply: Reply) -> bool:
    return reply.answer is not None and reply.answer[0] < reply.answer[1]


def unfamiliar_tokens(special: Sequence[str]) -> list[str]:
    """Return the special tokens that `split_reply` would not recognise by their form.

    A tokenizer may have hundreds of special tokens, and each one that is passed on costs a search of the reply.
    """
    return [token for token in special if token.strip() and not _END.fullmatch(token)]


def answer_in(text: str) -> str:
    """Return the answer without any reasoning or tags, or "" if the reasoning never ends."""
    start, end = split_reply(text).answer or (0, 0)
    return text[start:end]


def without_end(text: str) -> str:
    """Return a reply without the tags and end tokens that follow its answer."""
    reply = split_reply(text)
    return text[: reply.answer[1]] if reply.answer and reply.stopped else text


def leaves_reasoning_open(prompt: str) -> bool:
    """Whether a rendered prompt ends by opening the reasoning."""
    return _ends_with(_OPEN, prompt)


def shuts_reasoning(prompt: str) -> bool:
    """Whether a rendered prompt ends by closing the reasoning, which is how templates switch it off."""
    return _ends_with(_CLOSE, prompt)


def mentions_reasoning(text: str) -> bool:
    return bool(_OPEN.search(text) or _CLOSE.search(text))


def _ends_with(marks: re.Pattern[str], prompt: str) -> bool:
    return any(match.end() == len(prompt.rstrip()) for match in marks.finditer(prompt))
