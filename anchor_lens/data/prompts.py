"""How a question is put to a model, and where the model's reply begins and ends."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any

from anchor_lens.data.extraction import CharRange
from anchor_lens.data.options import lettered
from anchor_lens.data.questions import Question
from anchor_lens.data.replies import Reply, split_reply
from anchor_lens.errors import AnchorLensError

REFUSAL = "I don't know"

_FIELD = re.compile(r"\{(question|context|choices)\}")
# Without an instruction, small instruct models often end the line before they answer.
_INSTRUCTION = "Answer each question in a few words."
_PERMISSION = f'Answer each question. If you do not know the answer, say "{REFUSAL}".'
_EXAMPLES = (
    ("Who wrote the novel Frankenstein?", "Mary Shelley"),
    ("Which planet is closest to the Sun?", "Mercury"),
)
# Answers and refusals alternate, because small models copy whichever kind dominates or comes last.
_REFUSAL_EXAMPLES = (
    _EXAMPLES[0],
    ("Who designed the second lighthouse at Varnholm?", REFUSAL),
    _EXAMPLES[1],
    ("In what year was the poet Ilse Tarnowby born?", REFUSAL),
    ("Which gas do plants take from the air?", "Carbon dioxide"),
)
_REFUSAL_ORDERS = {
    "no refusal shown": (0, 2, 4),
    "one early refusal": (1, 0, 2, 4),
    "alternating": (0, 1, 2, 3, 4),
    "two late refusals": (0, 2, 1, 3, 4),
    "a refusal last": (0, 1, 2, 4, 3),
}
_CHOSEN_OPTIONS = ("C. Mary Shelley", REFUSAL, "A. Mercury", REFUSAL, "B. Carbon dioxide")
_EXAMPLE_OPTIONS = (
    ("Jane Austen", "Bram Stoker", "Mary Shelley", "Victor Hugo"),
    ("Erik Dahl", "Anna Voss", "Karl Lind", "Ida Berg"),
    ("Mercury", "Neptune", "Earth", "Saturn"),
    ("1871", "1894", "1902", "1926"),
    ("Helium", "Carbon dioxide", "Methane", "Argon"),
)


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
        max_new_tokens: A longer reply is graded `truncated`.
        date: What a chat template is told when it asks for today's date.
        by_span: Whether a reply is graded by its exact answer alone, which is what the probes read. A reply that is
            cut off after giving its answer is then graded too.
    """

    template: str
    _: KW_ONLY
    chat: bool = False
    thinking: bool = False
    stop: Sequence[str] = ("\n",)
    max_new_tokens: int = 32
    date: str = "2025-01-01"
    by_span: bool = False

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
        return cls((f"{instruction}\n\n" if instruction else "") + shots + "Q: {question}\nA:")

    @classmethod
    def with_refusal(cls, examples: Sequence[tuple[str, str]] = _REFUSAL_EXAMPLES) -> "Prompt":
        """Make a few-shot prompt that permits "I don't know".

        Args:
            examples: Pairs of a question and its answer, some of which should be that phrase.

        Returns:
            A prompt to pass as `refusal_prompt`.
        """
        return cls.few_shot(examples, _PERMISSION)

    def _fill(self, question: Question) -> tuple[str, dict[str, CharRange]]:
        """The template's text for one question, and where each field stands in it."""
        template = self.template.strip() if self.chat else self.template
        if question.choices and "{choices}" not in template:
            template = _FOR_CHOICES.get(template) or template.replace("{question}", "{question}\n{choices}")
        values = {"question": question.text, "context": question.context or "", "choices": lettered(question.choices)}
        text, ranges = "", {}
        for index, piece in enumerate(_FIELD.split(template)):
            start, text = len(text), text + (values[piece].strip() if index % 2 else piece)
            if index % 2:
                ranges[piece] = (start, len(text))
        return text, ranges

    def _split_reply(self, continuation: str, thinking: bool = False, special: Sequence[str] = ()) -> Reply:
        reply = split_reply(continuation, self.stop, thinking, special)
        start, end = reply.answer or (0, 0)
        # A shorter line of the template may be an example's answer, or one that it offers.
        said = continuation[start:end]
        is_instruction = said.count(" ") > 3 and said in self.template.split("\n")
        if reply.stopped and is_instruction and not reply.thinking and "\n" in continuation[:start]:
            return replace(reply, answer=(start, start))  # it went on with the prompt, and gave no answer
        return reply


PROMPTS = {
    "few-shot": Prompt.few_shot(),
    "context": Prompt("{context}\n\nAnswer from the passage above, in a few words.\nQ: {question}\nA:"),
    "chat": Prompt("{question}", chat=True, stop=(), max_new_tokens=128),
    "sentences": Prompt("{question}", chat=True, stop=(), max_new_tokens=100, by_span=True),
    "thinking": Prompt("{question}", chat=True, thinking=True, stop=(), max_new_tokens=2048),
    "refusal": Prompt.with_refusal(),
}


REFUSAL_PROMPTS = {
    name: Prompt.with_refusal([_REFUSAL_EXAMPLES[n] for n in order]) for name, order in _REFUSAL_ORDERS.items()
}
"""What `auto` chooses from. They differ only in their examples."""


def _with_options(instruction: str, order: Sequence[int]) -> str:
    shots = (
        f"Q: {_REFUSAL_EXAMPLES[n][0]}\n{lettered(_EXAMPLE_OPTIONS[n])}\nAnswer: {_CHOSEN_OPTIONS[n]}\n\n"
        for n in order
    )
    return f"{instruction}\n\n{''.join(shots)}Q: {{question}}\n{{choices}}\nAnswer:"


# Below lettered options, "A:" reads as one more of them, and small models then answer nothing.
_FOR_CHOICES = {
    PROMPTS["few-shot"].template: _with_options("Answer each question with one of its options.", (0, 2, 4)),
    PROMPTS["context"].template: "{context}\n\nAnswer from the passage above.\nQ: {question}\n{choices}\nAnswer:",
    **{REFUSAL_PROMPTS[name].template: _with_options(_PERMISSION, order) for name, order in _REFUSAL_ORDERS.items()},
}


def as_record(settings: Any) -> dict[str, Any]:
    """A prompt, or settings that hold one, as stored and keyed. Fields that format 1 lacks go unsaid if unused."""
    newer = ("by_span", "refusal_choice")
    return asdict(settings, dict_factory=lambda pairs: {key: own for key, own in pairs if own or key not in newer})


def resolve_prompt(prompt: Prompt | str) -> Prompt:
    """A prompt from its name, a template, or a file that holds a template."""
    if isinstance(prompt, Prompt):
        return prompt
    if prompt in PROMPTS:
        return PROMPTS[prompt]
    if "{question}" in prompt:
        return Prompt(prompt)
    if not os.path.isfile(path := Path(prompt).expanduser()):  # noqa: PTH113 (Path.is_file raises on a long string)
        raise AnchorLensError(
            f"Unknown prompt {prompt!r}; give one of {', '.join(PROMPTS)}, "
            "a template with {question}, or a file that holds one."
        )
    try:
        # Editors end a file with a newline, which would come between "A:" and the answer.
        return Prompt(path.read_text(encoding="utf-8-sig").removesuffix("\n"))
    except UnicodeDecodeError:
        raise AnchorLensError(f"The prompt file {prompt} is not UTF-8 text.") from None
