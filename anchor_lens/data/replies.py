"""Where the reasoning and the answer lie in what a model wrote, however its family marks them."""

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


def split_reply(text: str, stop: Sequence[str] = (), thinking: bool = False, special: Sequence[str] = ()) -> Reply:
    """Find the reasoning and the answer. The answer holds no tag or end token, and no stop counts before it begins.

    Args:
        text: What the model wrote.
        stop: Strings that end the answer.
        thinking: Whether the prompt has already opened the reasoning.
        special: The tokenizer's special tokens, which end the answer too.
    """
    opened = _OPEN.search(text)
    closes = list(_CLOSE.finditer(text))
    opens_first = opened and not thinking and not (closes and closes[0].start() < opened.start())
    before = _answer(text[: opened.start()], 0, stop, special) if opened and opens_first else None
    if before and before.stopped and _says_something(before):
        return before
    start = closes[-1].end() if closes else 0
    if _OPEN.search(text, start) or (thinking and not closes):
        return Reply((0, len(text)), None, stopped=False)
    after = _answer(text, start, stop, special)
    if opened and before and _says_something(before) and not _says_something(after):  # it answered, then reasoned
        return Reply((opened.start(), start), before.answer, after.stopped)
    return Reply((0, start), after.answer, after.stopped) if closes and closes[-1].start() else after


def _answer(text: str, start: int, stop: Sequence[str], special: Sequence[str]) -> Reply:
    def skip(at: int) -> int:
        lead = _LEAD.match(text, at)
        return lead.end() if lead else at

    first = skip(start)
    unmarked = None
    if "\n" in text[start:first] and _NEXT_QUESTION.match(text, first):  # it went on without answering
        return Reply(None, (first, first), stopped=True)
    tags = list(_ANSWER_TAG.finditer(text, first))
    if tags:
        unmarked = (first, tags[-1].start()) if first < tags[-1].start() else None
        start = tags[-1].end()
        first = skip(tags[-1].end())
    ends = [text.find(own, first if own.isspace() else start) for own in stop]
    ends += [text.find(token, first) for token in special]
    ends.append(found.start() if (found := _END.search(text, first)) else -1)
    ends = [at for at in ends if at >= 0]
    return Reply(unmarked, (first, first + len(text[first : min(ends, default=None)].rstrip())), stopped=bool(ends))


def _says_something(reply: Reply) -> bool:
    return reply.answer is not None and reply.answer[0] < reply.answer[1]


def unfamiliar(special: Sequence[str]) -> list[str]:
    """Those special tokens that `split_reply` has to be told about. A tokenizer may have hundreds of the others."""
    return [token for token in special if token.strip() and not _END.fullmatch(token)]


def answer_in(text: str) -> str:
    """The answer alone, or "" if the reasoning never ends."""
    return text[slice(*split_reply(text).answer or (0, 0))]


def without_end(text: str) -> str:
    """A finished reply without the tags and end tokens after its answer."""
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
