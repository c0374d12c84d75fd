"""Splitting questions and answers into shards, which are the units in which work is stored and resumed.

A shard depends on its rows and the prompt alone, so any model, device or worker makes the same shards. A batch is as
many shards as one device has room for, run together.
"""

from collections.abc import Sequence

from anchor_lens.data.options import lettered
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.model.engine.engines import under_budget

SHARD_TOKENS = 16_000
SHARD_QUESTIONS = 160
_LEAST_COST = SHARD_TOKENS // SHARD_QUESTIONS
"""What even the shortest row is charged, in tokens. Each row has its activations to store."""
_CHARACTERS_PER_TOKEN = 3


def shard_questions(questions: Sequence[Question], prompt: Prompt, shards_at_once: int = 1) -> list[list[Question]]:
    """Split questions in their order. Tokens are estimated from characters, since the tokenizer must play no part."""

    def cost(question: Question) -> int:
        shown = question.instruction + question.text + lettered(question.choices)
        if prompt._shows_passage(question):
            shown += question.context or ""
        if question.prediction is None:
            reply_tokens = prompt.max_new_tokens
        else:
            reply_tokens = len(question.prediction) // _CHARACTERS_PER_TOKEN
        return max(_LEAST_COST, len(shown) // _CHARACTERS_PER_TOKEN + reply_tokens)

    return list(under_budget(questions, cost, shards_at_once * SHARD_TOKENS))


def shard_rows(examples: Sequence[Example], shards_at_once: int = 1) -> list[list[int]]:
    """Split examples, and return each shard as their indices.

    The rows of one reply stay together, wherever they stand in the list. The token tree computes their shared tokens
    once, so the reply's length is charged once.
    """

    def cost(rows: list[int]) -> int:
        return max(_LEAST_COST * len(rows), *(len(examples[row].ids) for row in rows))

    shards = under_budget(rows_by_reply(examples), cost, shards_at_once * SHARD_TOKENS)
    return [[row for rows in replies for row in rows] for replies in shards]


def rows_by_reply(examples: Sequence[Example]) -> list[list[int]]:
    """Group the indices of the examples that come from one reply: those with one question, and each its own `id`.

    An `id` that comes again is another sample or an edited copy, and starts a new group.
    """
    replies: list[dict[str, int]] = []
    latest_reply: dict[str, dict[str, int]] = {}
    for row, example in enumerate(examples):
        reply = latest_reply.get(example.question.id)
        if reply is None or example.id in reply:
            reply = {}
            replies.append(reply)
            latest_reply[example.question.id] = reply
        reply[example.id] = row
    return [list(reply.values()) for reply in replies]
