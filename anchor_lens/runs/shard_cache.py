"""Which shards a sample of questions has, and which of those a run's work/ holds whole and up to date."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from anchor_lens.core.shards import Shard
from anchor_lens.core.storage import write_shard
from anchor_lens.data.answers import Answers
from anchor_lens.data.questions import Question, Questions
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.sharding import shard_questions
from anchor_lens.results.manifest import Cell, Manifest
from anchor_lens.runs.job import Recipe
from anchor_lens.runs.work import answers_in
from anchor_lens.written import damage, is_done, publishing

_EXTRACTED = "extracted.txt"


class ShardCache:
    def __init__(self, recipe: Recipe, folder: Path, manifest: Manifest) -> None:
        self._recipe = recipe
        self._folder = folder
        self._manifest = manifest

    def plan(self, cell: Cell, questions: Questions, pilots: Sequence[int]) -> dict[Path, list[Question]]:
        """Give each shard its folder. Those of the smallest pilot come first, then what each larger sample added."""
        shards = []
        taken: set[str] = set()
        for size in [*pilots, len(questions)]:
            sample = questions.sample(size, self._recipe.measure.seed)
            added = [question for question in sample if question.id not in taken]
            shards += shard_questions(added, self._recipe.prompt)
            taken = {question.id for question in sample}
        return dict(zip(cell.shard_folders(self._folder, len(shards)), shards, strict=True))

    def unmeasured(self, cell: Cell, plan: Mapping[Path, list[Question]]) -> dict[Path, list[Question]]:
        """The shards of a plan that are missing, damaged or outdated."""
        return {
            path: questions
            for path, questions in plan.items()
            if not (is_done(path) and self._has_todays_spans(path, cell))
        }

    def keep(self, path: Path, shard: Shard) -> None:
        extracted = self._extracted(shard.answers)
        with publishing(path) as draft:
            write_shard(shard, draft)
            if extracted:
                (draft / _EXTRACTED).write_text(extracted)

    def are_usable(self, cell: Cell) -> bool:
        paths = cell.shard_folders(self._folder, cell.shards)
        return all(not damage(path) and self._has_todays_spans(path, cell) for path in paths)

    def _has_todays_spans(self, shard: Path, cell: Cell) -> bool:
        if self._recipe.question_extractor.is_reusable and self._recipe.answer_extractor.is_reusable:
            return True
        return (shard / _EXTRACTED).read_text() == self._extracted(answers_in(shard, cell, self._manifest))

    def _extracted(self, answers: Answers) -> str | None:
        """A digest of what the extractors that may change unseen now give. They cost far less than the model."""
        outputs = []
        if not self._recipe.question_extractor.is_reusable:
            extract = self._recipe.question_extractor.load()
            outputs.append([repr(extract(answer.question.text.strip())) for answer in answers])
        if not self._recipe.answer_extractor.is_reusable:
            extract = self._recipe.answer_extractor.load()
            outputs.append([repr(extract(answer.question.text, answer.text)) for answer in answers if answer.text])
        return content_hash(outputs) if outputs else None
