"""How a question is put to a model, and where the model's reply begins and ends."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any

from anchor_lens.data.extraction import CharRange
from anchor_lens.data.options import LETTERS, lettered
from anchor_lens.data.prompt_examples import (
    ALTERNATING,
    CARBON_DIOXIDE,
    FRANKENSTEIN,
    LISTS,
    MATCHED,
    MERCURY,
    REFUSAL,
    Solved,
    balanced_orders,
)
from anchor_lens.data.questions import Question
from anchor_lens.data.replies import Reply, split_reply
from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.fingerprints import content_hash

_FIELD = re.compile(r"\{(question|context|choices)\}")
_LABELLED_PASSAGE = re.compile(r"^(?:\w+(?: \w+)?:\s*)?\{context\}[ \t]*\n", re.MULTILINE)
# Without an instruction, small instruct models often end the line before they answer.
_INSTRUCTION = "Answer each question in a few words."
_PERMISSION = f'Answer each question. If you do not know the answer, say "{REFUSAL}".'
_EXAMPLES = tuple((solved.question, solved.answer) for solved in (FRANKENSTEIN, MERCURY))
_REFUSAL_EXAMPLES = tuple((solved.question, solved.answer) for solved in ALTERNATING)
_AS_A_LIST = "Answer each question with a list of names, separated by commas."
_FROM_PASSAGE = "Answer each question from its passage."
_PASSAGE_LINE = "Passage: {context}\n"


@dataclass(frozen=True)
class Prompt:
    """How a question is put to a model, and where its reply ends.

    The ids are those of the model's published tokenizer: a BOS token only if it adds one, and never two. A line break
    before the answer has begun stops nothing, but a reply that goes straight on to another `Q:`, or to the prompt's own
    instruction, is `empty`. The answer ends before any closing tag or end token, also another model's.

    Reasoning is what `<think>`, `[THINK]`, `<thinking>`, `<reasoning>`, `<seed:think>`, `◁think▷`,
    `<|begin_of_thought|>` or the channels of gpt-oss and Gemma 4 mark, or what precedes a lone `</think>` or
    `<answer>`. Nothing inside it stops the reply. Not every chat template obeys the switch, so the rendered prompt
    decides: `thinking` is refused if it always closes the reasoning or has none, and warns if it leaves that to the
    model. A template that always opens it warns under `chat`.

    Args:
        template: Text with `{question}` and perhaps `{context}` and `{choices}`. Any other braces are plain text.
            Without `{choices}`, a question's options follow it, a line each.
        chat: Whether to send the filled template as the user's message, in the model's own chat template.
        thinking: Whether to switch on the chat template's think block.
        stop: Strings that end the answer.
        max_new_tokens: Where a reply is cut off. Its finished sentences are graded, and if they give no answer yet,
            it is `truncated`.
        date: What a chat template is told when it asks for today's date.
        by_span: Whether a reply is graded by its exact answer alone, which is what the probes read.
        open_book: Whether a template without `{context}` shows a question's passage all the same, where it has one
            and is not `closed_book`. The default prompt is `few-shot` with this set.
        by_item: Whether a reply is a list, which is wrong if any of its items is.
    """

    template: str
    _: KW_ONLY
    chat: bool = False
    thinking: bool = False
    stop: Sequence[str] = ("\n",)
    max_new_tokens: int = 32
    date: str = "2025-01-01"
    by_span: bool = False
    open_book: bool = False
    by_item: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))
        if "" in self.stop:
            raise AnchorLensError("An empty stop string would end every answer at once; for none, pass stop=().")
        fields = _FIELD.findall(self.template)
        if fields.count("question") != 1 or len(set(fields)) < len(fields):
            raise AnchorLensError("A prompt template needs {question} once, and {context} and {choices} at most once.")
        if self.max_new_tokens < 1:
            raise AnchorLensError(f"A prompt must allow at least 1 new token, not {self.max_new_tokens}.")
        if self.thinking and not self.chat:
            raise AnchorLensError("A thinking prompt must also be a chat prompt.")

    @classmethod
    def few_shot(cls, examples: Sequence[tuple[str, str]] = _EXAMPLES, instruction: str = _INSTRUCTION) -> "Prompt":
        """Make a prompt that shows some answered questions first.

        Args:
            examples: Pairs of a question and its answer.
            instruction: A sentence above them, or "" for none.

        Returns:
            A prompt of `Q:` and `A:` lines, whose answer ends with its line.
        """
        shots = "".join(f"Q: {question}\nA: {answer}\n\n" for question, answer in examples)
        heading = f"{instruction}\n\n" if instruction else ""
        return cls(heading + shots + "Q: {question}\nA:")

    @classmethod
    def with_refusal(cls, examples: Sequence[tuple[str, str]] = _REFUSAL_EXAMPLES) -> "Prompt":
        """Make a few-shot prompt that permits "I don't know".

        Args:
            examples: Pairs of a question and its answer, some of which should be that phrase.

        Returns:
            A prompt to pass as `refusal_prompt`.
        """
        return cls.few_shot(examples, _PERMISSION)

    def _shows_passage(self, question: Question) -> bool:
        if "{context}" in self.template:
            return True
        return self.open_book and bool(question.context) and not question.closed_book

    def _without_passage(self) -> "Prompt":
        """Return the prompt that asks the same without a passage. A line with only the passage and a label goes."""
        closed_book = {with_passage: plain for plain, with_passage in _FOR_PASSAGES.items()}
        kept = _LABELLED_PASSAGE.sub("", self.template)
        template = closed_book.get(self.template) or kept.replace("{context}", "").lstrip()
        return replace(self, template=template, open_book=False)

    def _template_for(self, question: Question) -> str:
        """Return the template, with fields added for this question's passage and options if it lacks them."""
        template = self.template
        if self._shows_passage(question) and "{context}" not in template:
            template = _FOR_PASSAGES.get(template) or _with_passage_line(template)
        if question.choices and "{choices}" not in template:
            template = _FOR_CHOICES.get(template) or template.replace("{question}", "{question}\n{choices}")
        return template.strip() if self.chat else template

    def _fill(self, question: Question) -> tuple[str, dict[str, CharRange]]:
        """Return the prompt's text for one question, and the range of characters that each field fills."""
        values = {"question": question.text, "context": question.context or "", "choices": lettered(question.choices)}
        text = f"{question.instruction.strip()}\n\n" if question.instruction.strip() else ""
        ranges = {}
        # Splitting gives plain text and field names by turns.
        for index, piece in enumerate(_FIELD.split(self._template_for(question))):
            if index % 2 == 0:
                text += piece
            else:
                start = len(text)
                text += values[piece].strip()
                ranges[piece] = (start, len(text))
        return text, ranges

    def _split_reply(self, continuation: str, thinking: bool = False, special: Sequence[str] = ()) -> Reply:
        """Split a reply at this prompt's stop strings. A reply that only repeats the instruction has no answer."""
        reply = split_reply(continuation, self.stop, thinking, special)
        start, end = reply.answer or (0, 0)
        answer_text = continuation[start:end]
        # A template line of four words or fewer may be an example's answer, or an answer that the prompt offers.
        is_instruction = answer_text.count(" ") > 3 and answer_text in self.template.split("\n")
        is_on_a_later_line = "\n" in continuation[:start]
        if reply.stopped and is_instruction and is_on_a_later_line and not reply.thinking:
            return replace(reply, answer=(start, start))
        return reply


def _built_in_template(
    instruction: str, examples: Sequence[Solved], *, passages: bool = False, options: bool = False
) -> str:
    """Return a template of an instruction, examples and the question."""
    # Below lettered options, "A:" reads as one more of them, and small models then answer nothing.
    label = "Answer:" if options else "A:"
    # After a passage, small chat models often take "A:" or "Answer:" for the end. Unlike "Short answer:", this label
    # suits a long reply too.
    if passages and not options:
        label = "Best answer:"

    def block(passage: str, question: str, choices: str) -> str:
        above = f"Passage: {passage}\nQuestion:" if passages else "Q:"
        below = f"{choices}\n" if options else ""
        return f"{above} {question}\n{below}{label}"

    blocks = [instruction]
    for solved in examples:
        answer = solved.answer
        if options and answer != REFUSAL:
            answer = f"{LETTERS[solved.options.index(answer)]}. {answer}"
        blocks.append(f"{block(solved.passage, solved.question, lettered(solved.options))} {answer}")
    return "\n\n".join([*blocks, block("{context}", "{question}", "{choices}")])


def _with_passage_line(template: str) -> str:
    """Add a line for the passage above the question's line.

    The line's label keeps the passage off position 0, where attention collects.
    """
    line_start = template.rfind("\n", 0, template.index("{question}")) + 1
    return template[:line_start] + _PASSAGE_LINE + template[line_start:]


PROMPTS = {
    "few-shot": Prompt.few_shot(),
    "context": Prompt(_built_in_template(_FROM_PASSAGE, (FRANKENSTEIN, MERCURY), passages=True)),
    "chat": Prompt("{question}", chat=True, stop=(), max_new_tokens=128),
    "sentences": Prompt("{question}", chat=True, stop=(), max_new_tokens=100, by_span=True),
    "thinking": Prompt("{question}", chat=True, thinking=True, stop=(), max_new_tokens=2048),
    "refusal": Prompt.with_refusal(),
    "list": replace(Prompt.few_shot(LISTS, _AS_A_LIST), max_new_tokens=36, by_item=True),
}

DEFAULT_PROMPT = replace(PROMPTS["few-shot"], open_book=True)
"""Where no prompt is named: `context` for a question with a passage, and `few-shot` for the others."""

POOLED_REFUSAL_PROMPTS = tuple(Prompt(_built_in_template(_PERMISSION, order)) for order in balanced_orders(MATCHED))
"""The default refusal prompts. Small models copy whichever kind of example comes last, so no single order will do."""

_WITH_OPTIONS = (FRANKENSTEIN, MERCURY, CARBON_DIOXIDE)
# For each built-in template, its variant for a question with a passage, and its variant for one with options.
_FOR_PASSAGES = {PROMPTS["few-shot"].template: PROMPTS["context"].template}
_FOR_CHOICES = {
    PROMPTS["few-shot"].template: _built_in_template(
        "Answer each question with one of its options.", _WITH_OPTIONS, options=True
    ),
    PROMPTS["context"].template: _built_in_template(_FROM_PASSAGE, _WITH_OPTIONS, passages=True, options=True),
    # Stored detectors and answers hold this template, and must be read under the wording that they were made with.
    "{context}\n\nAnswer from the passage above, in a few words.\nQ: {question}\nA:": (
        "{context}\n\nAnswer from the passage above.\nQ: {question}\n{choices}\nAnswer:"
    ),
}
for _order in (ALTERNATING, *balanced_orders(MATCHED)):
    _plain = _built_in_template(_PERMISSION, _order)
    _FOR_PASSAGES[_plain] = _built_in_template(_PERMISSION, _order, passages=True)
    _FOR_CHOICES[_plain] = _built_in_template(_PERMISSION, _order, options=True)
    _FOR_CHOICES[_FOR_PASSAGES[_plain]] = _built_in_template(_PERMISSION, _order, passages=True, options=True)


def prompt_number(question: Question, n_prompts: int) -> int:
    """Return which prompt of a pool asks this question. It is the same for every model, sample and checkpoint."""
    return int(content_hash("refusal prompt", question.id), 16) % n_prompts


def as_record(settings: Any) -> dict[str, Any]:
    """Return a prompt, or settings that hold one, as the dict that is stored and hashed.

    Fields that format 1 lacks are left out when unused, so that the hashes of stored results still match.
    """
    newer_fields = ("by_span", "open_book", "by_item", "refusal_choice")

    def without_unused(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value or name not in newer_fields}

    return asdict(settings, dict_factory=without_unused)


def passage_notes(prompt: Prompt, questions: Sequence[Question]) -> list[str]:
    """Return a note that counts the passages which the prompt leaves unshown, if there are any."""
    open_book = [question for question in questions if question.context and not question.closed_book]
    unshown = sum(not prompt._shows_passage(question) for question in open_book)
    if not unshown:
        return []
    return [f"{unshown} questions have a passage that this prompt does not show; {argument('prompt', 'context')} does."]


def resolve_prompt(prompt: Prompt | str | None) -> Prompt:
    """Make a prompt from its name, a template, or a file that holds a template. None gives the default."""
    if prompt is None:
        return DEFAULT_PROMPT
    if isinstance(prompt, Prompt):
        return prompt
    if prompt in PROMPTS:
        return PROMPTS[prompt]
    if "{question}" in prompt:
        return Prompt(prompt)
    path = Path(prompt).expanduser()
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long string)
        raise AnchorLensError(
            f"Unknown prompt {prompt!r}; give one of {', '.join(PROMPTS)}, "
            "a template with {question}, or a file that holds one."
        )
    try:
        # Editors end a file with a newline, which would come between "A:" and the answer.
        return Prompt(path.read_text(encoding="utf-8-sig").removesuffix("\n"))
    except UnicodeDecodeError:
        raise AnchorLensError(f"The prompt file {prompt} is not UTF-8 text.") from None
