"""The unit of work: a group of questions whose keys and values are held together."""

from collections.abc import Sequence

from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import AnyExample
from anchor_lens.model.engines import under_budget

SHARD_QUESTIONS = 160
SHARD_TOKENS = 16_000
_FLOOR = SHARD_TOKENS // SHARD_QUESTIONS


def shard_questions(questions: Sequence[Question], prompt: Prompt) -> list[list[Question]]:
    """Shards that depend on the questions and the prompt alone, so that any model or worker agrees."""

    def tokens(question: Question) -> int:
        shown = question.text + (question.context or "") * ("{context}" in prompt.template)
        reply = prompt.max_new_tokens if question.prediction is None else len(question.prediction) // 3
        return max(_FLOOR, len(shown) // 3 + reply)

    return list(under_budget(questions, tokens, SHARD_TOKENS))


def shard_examples(examples: Sequence[AnyExample]) -> list[list[AnyExample]]:
    return list(under_budget(examples, lambda example: max(_FLOOR, len(example.ids)), SHARD_TOKENS))
