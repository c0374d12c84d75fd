"""From measured shards to the pathway split. Nothing here runs the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort, correctness
from anchor_lens.analyses.measuring import Shard, unmeasurable
from anchor_lens.analyses.rows import exclusion_rows
from anchor_lens.analyses.scoring import score
from anchor_lens.analyses.tabulating import tabulate
from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.grades import Grade
from anchor_lens.errors import AnchorLensError, UndefinedError
from anchor_lens.probes.crossfit import Probes
from anchor_lens.probes.evidence import LayerReader
from anchor_lens.probes.folds import MIN_CLASS, related_groups, require_both_classes
from anchor_lens.results.settings import MeasureSettings, ProbeSettings
from anchor_lens.results.tables import Results, labelled, tables_of


@dataclass(frozen=True)
class Split:
    """What further experiments need of a pathway analysis."""

    cohort: Cohort
    probes: Probes
    folds: Int[ndarray, " row"]
    settings: MeasureSettings
    later_layer: int
    """The best probe in the later half of the layers: the fixed readout of the sweeps."""
    reference: Float[ndarray, "example layer feature"]
    """The first few examples' clean activations, by which a lens proves to be the one that was probed."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PathwayResult(Results):
    """The tables of a pathway analysis. The other experiments take this and reuse its probes."""

    _split: Split


def merged_answers(shards: Sequence[Shard]) -> Answers:
    excluded = {id_: reason for shard in shards for id_, reason in shard.answers.excluded.items()}
    return replace(shards[0].answers, rows=tuple(a for shard in shards for a in shard.answers), excluded=excluded)


def objection(answer: Answer, settings: MeasureSettings) -> str | None:
    if answer.grade not in (Grade.CORRECT, Grade.INCORRECT):
        return f"graded {answer.grade}"
    return unmeasurable(answer, settings) if answer.text else "the answer is empty"


def usable(answers: Answers, settings: MeasureSettings) -> Answers:
    if len({answer.question.id for answer in answers}) < len(answers):
        raise AnchorLensError("Two answers share a question id, so their rows could not be told apart.")
    return answers.without(lambda answer: objection(answer, settings))


def require_enough(kept: Answers) -> None:
    """Where most answers were left out, their commonest reason is the advice that helps."""
    if len(kept) < min(2 * MIN_CLASS, len(kept.excluded)):
        reason, count = Counter(kept.excluded.values()).most_common(1)[0]
        correct = int(correctness(kept).sum())
        raise UndefinedError(
            f"Undefined: {correct} correct of {len(kept)} usable answers; {count} were left out ({reason})."
        )
    require_both_classes(correctness(kept))


def describe_answers(answers: Answers, settings: MeasureSettings) -> Results:
    """The tables that hold even when no probe can be fitted."""
    correct = int(correctness(answers).sum())
    kept = usable(answers, settings)
    overview = {
        "answered": len(answers),
        "correct": correct,
        "accuracy": 100 * correct / len(answers) if answers else np.nan,
        "analysed": len(kept),
    }
    for grade in (Grade.CORRECT, Grade.INCORRECT):
        found = [answer.question.id not in kept.excluded for answer in answers if answer.grade is grade]
        overview[f"span_coverage_{grade}"] = 100 * sum(found) / len(found) if found else np.nan
    frame = answers.to_frame()
    frame["excluded"] = pd.Series([kept.excluded.get(answer.question.id) for answer in answers], dtype="string")
    return Results(
        overview=labelled(pd.DataFrame([overview]), answers.model, answers.dataset),
        answers=frame,
        exclusions=labelled(exclusion_rows("the analysis", kept.excluded.values()), answers.model, answers.dataset),
    )


def layer_reader(shards: Sequence[Shard], settings: MeasureSettings) -> LayerReader:
    """Reads the usable answers' rows from all the shards."""
    rows = [[row for row, a in enumerate(shard.answers) if objection(a, settings) is None] for shard in shards]

    def read(name: str, index: int) -> ndarray:
        return np.concatenate([s.arrays[name][index][chosen] for s, chosen in zip(shards, rows, strict=True) if chosen])

    return read


def reference_activations(
    shards: Sequence[Shard], settings: MeasureSettings, n_layers: int
) -> Float[ndarray, "example layer feature"]:
    """Those of the first one or two usable answers."""
    first = next(shard for shard in shards if any(objection(a, settings) is None for a in shard.answers))
    read = layer_reader([first], settings)
    return np.stack([read("clean", index)[:2] for index in range(n_layers)], axis=1)


def analyse(
    shards: Sequence[Shard], layers: tuple[int, ...], settings: MeasureSettings, probe_settings: ProbeSettings
) -> PathwayResult:
    """Everything after the model: probes, curves, gaps and claims."""
    answers = merged_answers(shards)
    kept, read = usable(answers, settings), layer_reader(shards, settings)
    require_enough(kept)
    groups = related_groups([answer.question for answer in kept])
    scores = score(read, layers, settings.draws, correctness(kept), groups, probe_settings, settings.seed)
    cohort = Cohort(kept, layers, scores.clean, scores.cut[0], settings.seed)
    refusals = {"idk_rate": 100 * read("refusal", 0), "idk_probability": 100 * read("refusal", 1)}
    tables = tabulate(describe_answers(answers, settings), cohort, scores, refusals, settings)

    half = len(layers) // 2
    later_layer = layers[half + int(np.nan_to_num(scores.inner_auc).mean(axis=0)[half:].argmax())]
    reference = reference_activations(shards, settings, len(layers))
    split = Split(cohort, scores.probes, scores.folds, settings, later_layer, reference)
    return PathwayResult(**tables_of(tables), _split=split)
