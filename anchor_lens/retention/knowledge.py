"""The metric `knowledge`: the share of the reference step's right answers that are still right at a later step.

1. At each step the model answers the same questions, and one layer's activations are read.
2. At the reference step a probe is fitted, and the knockout splits the answers into Q-Anchored and A-Anchored.
3. Each step gets its retention, overall and by that split. It also gets the AUC of the reference's probe, which is
   frozen, beside those of a probe that is fitted anew and of one that is fitted to shuffled grades.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from anchor_lens.core.cohort import relation_numbers
from anchor_lens.core.cuts import KNOCKOUT
from anchor_lens.core.layer_probes import on_answer
from anchor_lens.core.measuring import Asking, Measuring
from anchor_lens.core.refusals import refusals_of
from anchor_lens.core.scheduling import measure_each
from anchor_lens.core.shards import CLEAN, Shard, objection
from anchor_lens.data.answer import Answer
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import UNGRADABLE, Grade
from anchor_lens.errors import AnchorLensError, UndefinedError
from anchor_lens.hooks.sites import check_indices
from anchor_lens.model.lens import Lens
from anchor_lens.probes.crossfit import CrossFit, cross_fit, flipped, require_both_classes
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.results.settings import MeasureSettings, refusal_pool
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED
from anchor_lens.retention.ratios import (
    NOT_GRADED,
    RIGHT,
    UNASKED,
    WRONG,
    StepRow,
    Verdicts,
    idk_columns,
    knowledge_tables,
    too_few_graded,
)
from anchor_lens.retention.study import UNGRADABLE_REPLIES, Study, Tables
from anchor_lens.stats.bootstrap import Bootstrap, Estimate, random_stream
from anchor_lens.stats.proportions import share
from anchor_lens.stats.significance import adjusted_gap, covariates
from anchor_lens.thresholds import MIN_GROUP

_FROM_GRADES = r"value|low|high|(learned|accuracy|[qa]_anchored|gap|adjusted_gap|\w+_auc)(_low|_high)?"
"""The columns of rates that rest on a step's grades."""


def measure_knowledge(lens: Lens, study: Study, is_reference: bool) -> pd.DataFrame:
    """Return a row for each question that could be asked. Only the reference step needs the knockout."""
    (layer,) = check_indices(lens.n_layers // 2 if study.layer is None else study.layer, lens.n_layers, "layer")
    settings = MeasureSettings(layers=(layer,), refusal_prompt=None)
    asking = Asking(partial(Encoder, prompt=study.prompt), study.grader)
    measuring = Measuring.with_knockout(settings, asking) if is_reference else Measuring(settings, asking)
    answers: list[Answer] = []
    rows: list[dict[str, object]] = []

    def add_rows(shard: Shard) -> None:
        for row, answer in enumerate(shard.answers):
            arrays = {} if objection(answer, settings) else shard.arrays
            answers.append(answer)
            rows.append(
                {
                    "id": answer.question.id,
                    "text": answer.text,
                    "grade": answer.grade.value,
                    "logprob": np.mean(on_answer(answer, answer.logprobs)) if answer.spans["answer"] else np.nan,
                    "refused": np.nan,
                    "layer": layer,
                    "clean": arrays[CLEAN][0][row] if CLEAN in arrays else None,
                    "knocked_out": arrays[KNOCKOUT][0][row] if KNOCKOUT in arrays else None,
                }
            )

    measure_each(lens, measuring, study.questions, add_rows, "Answering")
    if not rows:
        raise AnchorLensError(f"None of the questions can be put to {lens.name} with this prompt.")
    table = pd.DataFrame(rows)
    if study.refusal_prompt:
        table["refused"], _ = refusals_of(lens, answers, refusal_pool(study.refusal_prompt))
    return table


class KnowledgeSeries:
    """Takes each step's rows, the reference's first, and keeps only verdicts, summaries and two steps' replies."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._ids = [question.id for question in study.questions]
        self._groups = related_groups(study.questions)
        self._relations = relation_numbers(study.questions)
        self._verdicts: dict[int, ndarray] = {}
        self._further: dict[int, StepRow] = {}
        self._texts: dict[int, pd.Series] = {}
        """The replies at the reference, and at the latest step."""
        self._notes: list[str] = []
        self._frozen: CrossFit | None = None
        self._start = pd.DataFrame(index=pd.RangeIndex(len(self._ids)))
        """Each question's log-probability, probe score and pathway at the reference."""

    def add(self, step: int, rows: pd.DataFrame) -> None:
        rows = rows.set_index("id").reindex(self._ids).reset_index()
        right = (rows["grade"] == Grade.CORRECT.value).to_numpy(dtype=bool)
        probed = rows["clean"].notna().to_numpy()
        refused = rows["refused"].dropna()
        if not self._verdicts:
            self._begin(rows, right, probed)
        self._verdicts[step] = np.select(
            [rows["grade"].isna(), rows["grade"].isin(UNGRADABLE), right], [UNASKED, NOT_GRADED, RIGHT], WRONG
        )
        self._texts[step] = rows["text"]
        ends = (next(iter(self._texts)), max(self._texts))
        self._texts = {end: self._texts[end] for end in ends}
        further = {
            f"n_{grade}": int((rows["grade"] == grade.value).sum())
            for grade in Grade
            if grade not in (Grade.CORRECT, Grade.STOPPED)
        }
        self._further[step] = {
            **further,
            **idk_columns(int(refused.sum()), len(refused)),
            "n_probed": int(probed.sum()),
        }
        if self._frozen:
            self._further[step] |= self._probe_aucs(self._frozen, rows, right, probed) | self._by_pathway(step)

    def tables(self) -> Tables:
        reference = next(iter(self._verdicts))
        every_question = np.arange(len(self._ids))
        verdicts = {step: Verdicts(every_question, at_step) for step, at_step in self._verdicts.items()}
        steps, questions, notes = knowledge_tables(verdicts, self._ids, reference)
        steps = steps.join(pd.DataFrame([self._further[step] for step in steps["step"]]))
        ungradable = steps["n_truncated"].sum() + steps["n_ungraded"].sum()
        if ungradable:
            notes.append(f"Over all steps, {ungradable} replies {UNGRADABLE_REPLIES}.")
        for step in sorted(self._verdicts):
            reason = self._why_a_gap(step)
            if reason:
                steps.loc[steps["step"] == step, steps.columns.str.fullmatch(_FROM_GRADES)] = np.nan
                notes.append(f"Step {step} is a gap: {reason} could not be graded.")
        said: dict[str, Any] = {
            "question": [question.text for question in self._study.questions],
            "gold": [list(question.gold) for question in self._study.questions],
            "text_at_reference": self._texts[reference].astype("string"),
            "text_now": self._texts[max(self._texts)].astype("string"),
        }
        return steps.assign(reference=reference), questions.assign(**said).join(self._start), notes + self._notes

    def _why_a_gap(self, step: int) -> str | None:
        first = next(iter(self._verdicts.values()))
        now = self._verdicts[step]
        asked = now != UNASKED
        for among, what in ((asked, "replies"), (asked & (first == RIGHT), "replies to what the reference knew")):
            ungradable = int((now[among] == NOT_GRADED).sum())
            if too_few_graded(ungradable, int(among.sum())):
                return f"{ungradable} of {among.sum()} {what}"
        return None

    def _begin(self, rows: pd.DataFrame, right: ndarray, probed: ndarray) -> None:
        try:
            self._folds = assign_folds(self._groups, self._study.probing.folds, self._study.seed)
            self._frozen = self._fit(rows, right, probed)
        except UndefinedError as error:
            self._notes.append(f"There is no split by pathway and no probe. At the reference step: {error}")
            return
        clean, cut = (self._frozen.logits(_stacked(rows[name]))[:, 0] for name in ("clean", "knocked_out"))
        pathway = np.where(flipped(clean, cut), Q_ANCHORED, A_ANCHORED)
        known = {
            "logprob": rows["logprob"][probed],
            "probe_logit": clean,
            "pathway": pathway,
            "layer": rows["layer"][probed],
        }
        self._start = pd.DataFrame(known).reindex(rows.index)
        sizes = {name: int((pathway[right[probed]] == name).sum()) for name in (Q_ANCHORED, A_ANCHORED)}
        if min(sizes.values()) < MIN_GROUP:
            counts = " and ".join(f"{count} are {name}" for name, count in sizes.items())
            self._notes.append(f"Of the reference's right answers, {counts}; under {MIN_GROUP} are not shown.")
        unprobed = int((right & ~probed).sum())
        if unprobed:
            self._notes.append(f"{unprobed} right answers at the reference lack a span, and so a pathway.")

    def _fit(self, rows: pd.DataFrame, right: ndarray, probed: ndarray) -> CrossFit:
        """Cross-fit two probes: the first to the grades, and the second to the same grades shuffled."""
        require_both_classes(right[probed], self._folds[probed])
        labels = self._with_shuffled(right[probed])
        return cross_fit(_stacked(rows["clean"]), labels, self._folds[probed], self._study.probing)

    def _with_shuffled(self, right: ndarray) -> ndarray:
        return np.column_stack([right, random_stream(self._study.seed, "shuffles").permutation(right)])

    def _probe_aucs(self, frozen: CrossFit, rows: pd.DataFrame, right: ndarray, probed: ndarray) -> StepRow:
        if probed.sum() < MIN_GROUP:
            return {}
        clean = _stacked(rows["clean"])
        labels = self._with_shuffled(right[probed])
        resamples = Bootstrap(self._groups[probed], self._study.seed)
        scores = replace(frozen, folds=self._folds[probed]).logits(clean)
        aucs = _named("frozen_auc", resamples.auc(scores[:, :1], labels[:, 0], self._folds[probed]))
        try:
            scores = self._fit(rows, right, probed).logits(clean)
        except UndefinedError:
            return aucs
        for column, name in enumerate(("refitted_auc", "shuffled_auc")):
            aucs |= _named(name, resamples.auc(scores[:, [column]], labels[:, column], self._folds[probed]))
        return aucs

    def _by_pathway(self, step: int) -> StepRow:
        """Measure each pathway's retention of the reference's right answers, and the gap between the two.

        Q-Anchored answers start out more confident, so the gap is also given adjusted for that.
        """
        first = next(iter(self._verdicts.values()))
        now = self._verdicts[step]
        counted = (first == RIGHT) & np.isin(now, (RIGHT, WRONG)) & self._start["pathway"].notna().to_numpy()
        start = self._start[counted]
        kept = (now == RIGHT)[counted].astype(float)
        groups = self._groups[counted]
        is_q = (start["pathway"] == Q_ANCHORED).to_numpy(dtype=bool)
        columns: StepRow = {"n_q_anchored": int(is_q.sum()), "n_a_anchored": int((~is_q).sum())}
        for name, members in (("q_anchored", is_q), ("a_anchored", ~is_q)):
            if members.sum() >= MIN_GROUP:
                columns |= share(name, int(kept[members].sum()), int(members.sum()))
        if min(is_q.sum(), (~is_q).sum()) < MIN_GROUP:
            return columns
        raw = Bootstrap(groups, self._study.seed).difference(kept[:, None], is_q[:, None], ~is_q[:, None])
        basis = covariates(start[["logprob", "probe_logit"]].to_numpy(dtype=float), self._relations[counted])
        gap = adjusted_gap(kept, is_q, basis, groups)
        if gap:
            columns |= {"adjusted_gap": gap.value, "adjusted_gap_low": gap.low, "adjusted_gap_high": gap.high}
        return columns | _named("gap", raw)


def _stacked(column: "pd.Series") -> ndarray:
    return np.stack(column.dropna().tolist())


def _named(name: str, estimate: Estimate) -> StepRow:
    return {name: estimate.value[0], f"{name}_low": estimate.low[0], f"{name}_high": estimate.high[0]}
