"""Where a truth probe's evidence comes from: the question, the passage, or what the model has already written.

Each of the three is cut in turn, against its own control, and is held to two of the pathway analysis's tests:

1. Does the cut flip more of the probes' verdicts than its control does? That is claim 1.
2. Do probes that are refitted after the cut know less of truth than after the control? That is claim 4.

Only the second makes it a source. A cut that disturbs the model more than its control flips more verdicts too, whatever
it removes.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy import ndarray

from anchor_lens.core.claims import information_claim, only_where_testable, tokens_claim
from anchor_lens.core.cohort import Cohort, curve, effect_rows, exclusion_rows, flips
from anchor_lens.core.cuts import Cut, knockout_of
from anchor_lens.core.experiment import check_subject
from anchor_lens.core.information import Information, first_letters, refit
from anchor_lens.core.layer_probes import Paired, paired_excess, surface_features
from anchor_lens.core.measuring import Measuring
from anchor_lens.core.random_control import missing_reason
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.scheduling import measure_answers
from anchor_lens.core.shards import CLEAN, Measured, missing_span
from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.answers import Answers
from anchor_lens.data.questions import UNSAMPLED
from anchor_lens.data.spans import Positions, Span, knockout_mode, span
from anchor_lens.display import number_ranges
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.passages.following import kind_of_passage, what_passages_say
from anchor_lens.probes.crossfit import fit_layers
from anchor_lens.results.charts import Chart, Series, chart_rows
from anchor_lens.results.frames import concatenate
from anchor_lens.results.passages import EARLIER_ANSWER, EVERY_ANSWER, KINDS, PASSAGE, QUESTION, source_condition
from anchor_lens.results.saving import ToSave
from anchor_lens.results.tables import Results, results_for, tables_of
from anchor_lens.stats.bootstrap import estimate

EARLIER_LIMIT = 300
_IN_THE_QUESTION = {"question", "exact_question", "subject", "property"}
_LABELS = {QUESTION: "Question", PASSAGE: "Passage", EARLIER_ANSWER: "Earlier answer"}


@dataclass(frozen=True)
class Arms:
    """Where the activations under one cut and under its control are."""

    measured: Measured
    measured_as: Cut

    def read(self, layer: int) -> list[Float[ndarray, "row feature"]]:
        """Return the clean activations, those under the cut, and those under its control."""
        names = (CLEAN, self.measured_as.name, self.measured_as.draw_names[0])
        return [self.measured.read(name, self.measured.layers.index(layer)) for name in names]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SourcesResult(Results):
    """What each of the three cuts flips and takes. Printing it gives the findings in words."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `answers`, whose column `sources` names the cuts that matter for each."""
        return self.answers.copy()

    def _to_save(self) -> ToSave:
        return ToSave(tables_of(self) | {"answers": pd.DataFrame()})  # the pathway analysis stores those


def sources(
    lens: Lens, result: PathwayResult, *, passage: Span | str = "context", limit: int | None = EARLIER_LIMIT
) -> SourcesResult:
    """Cut the question, the passage and the earlier answer in turn, and see what the truth probes lose.

    The question's control cuts as many other tokens of the question. For the other two, as many unrelated tokens are
    put before the span, and the control is the change that cutting those makes. A cut is called a source if probes that
    are refitted after it know less of truth than after its control.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned, for whole answers or for segments. A whole answer's earlier answer is the
            reply before its exact answer. A span that no example has is left out.
        passage: The span to cut as the passage. `answer_sentence` is the sentence that holds the model's answer, and
            its control is another sentence of the passage.
        limit: On how many examples the earlier answer is cut, or None for all. That takes passes of its own for each.

    Returns:
        The tables. `sources` has each cut's verdict. In `answers`, the column `sources` names the cuts that flip an
        answer's verdict at the best layer while their controls do not; `effects` has that for every layer. Any
        disturbance flips some verdicts, so read that column beside the cut's verdict.

    Example:
        result = al.analyses.pathways(lens, lens.answer(al.load_questions("geography-passages", limit=180)))
        al.figures.sources(al.analyses.sources(lens, result))
    """
    found = examine_sources(lens, result, passage=passage, limit=limit)
    at_best = found.effects[(found.effects["layer"] == _best_layer(result)) & found.effects["cut"].notna()]
    named = at_best[at_best["is_source"].fillna(False)].groupby("id")["cut"].agg(", ".join)
    named = named.reindex(at_best["id"].unique(), fill_value="")
    answers = result.answers.assign(sources=result.answers["id"].map(named))
    return SourcesResult(**tables_of(replace(found, answers=answers)))


def examine_sources(
    lens: Lens, result: PathwayResult, *, passage: Span | str = "context", limit: int | None = EARLIER_LIMIT
) -> Results:
    """Return the tables of `sources`, without that of the answers."""
    check_subject("sources", lens, result)
    if limit is not None and limit < 1:
        raise AnchorLensError(f"The limit must be at least 1, not {limit}.")
    settings, _ = result._for_measuring_again()
    examples = _with_earlier_answers(result, limit)
    is_question = span(settings.keys).names() <= _IN_THE_QUESTION
    question_keys = settings.keys if is_question else "exact_question"
    all_cuts = [
        Cut(QUESTION, question_keys, settings.mode if is_question else knockout_mode("auto", question_keys), 1),
        Cut(PASSAGE, passage, "mask", 1),
        Cut(EARLIER_ANSWER, "earlier_answer", "mask", 1),
    ]
    cuts = [cut for cut in all_cuts if not all(missing_span(answer, cut.keys) for answer in examples)]
    arms = {cuts[0]: _knockouts_arms(result)} if is_question else {}
    unmeasured = [cut for cut in cuts if not arms.get(cut)]
    if unmeasured:
        measured = measure_answers(lens, Measuring(settings, cuts=unmeasured, has_controls=True), examples)
        arms |= {cut: Arms(measured, cut) for cut in unmeasured}

    tables = tabulate_sources(result, examples, {cut: each for cut, each in arms.items() if each})
    made = ", ".join(f"{cut.keys} (in mode {cut.mode})" for cut in cuts)
    lacking = "".join(f"; no example has its {_LABELS[cut.name].lower()}" for cut in all_cuts if cut not in cuts)
    arguments = json.dumps({"question": str(question_keys), "passage": str(passage), "limit": limit})
    condition = {"experiment": "sources", "arguments": arguments, "finding": f"the spans cut are {made}{lacking}"}
    return results_for(examples.model, examples.dataset, tables | {"conditions": pd.DataFrame([condition])})


def _knockouts_arms(result: PathwayResult) -> Arms | None:
    """The pathway analysis has cut the question already, unless its activations were not kept."""
    try:
        return Arms(result._measured(), knockout_of(result.settings))
    except AnchorLensError:
        return None


def _with_earlier_answers(result: PathwayResult, limit: int | None) -> Answers:
    """Give the span `earlier_answer` to a sample of the examples that have one. The others' says why it is empty."""

    def earlier(answer: Answer) -> Positions:
        if isinstance(answer, Segment):
            return answer.spans["earlier_answer"]
        start = min(answer.spans["exact_answer"], default=0)
        return Positions((at for at in answer.spans["answer"] if at < start), "the exact answer opens its reply")

    spans = list(map(earlier, result.examples))
    with_span = [row for row in result.random("sweep").permutation(len(spans)) if spans[row]]
    for row in with_span[limit:] if limit else ():
        spans[row] = Positions(reason=UNSAMPLED)
    rows = (answer.with_spans(earlier_answer=at) for answer, at in zip(result.examples, spans, strict=True))
    return replace(result.examples, rows=tuple(rows))


def _best_layer(result: PathwayResult) -> int:
    """The layer whose probe did best in the training folds. No cut played a part in that choice."""
    best = int(result.overview["best_layer"].iloc[0])
    return best if best in result.layers else result.at_layer().layers[0]


# From the activations to the tables. No model runs from here on.


@dataclass(frozen=True)
class _Source:
    """What one cut does to the probes."""

    cut: Cut
    cohort: Cohort
    logits: Paired
    information: Information | None

    @classmethod
    def of(cls, result: PathwayResult, cut: Cut, arms: Arms) -> "_Source":
        _, probing = result._for_measuring_again()
        cohort = result._cohort
        folds = result.probes._folds
        labels = np.column_stack([cohort.correct, first_letters(cohort.answers)])

        def at_layer(index: int) -> tuple[ndarray, ndarray]:
            probes = result.probes._at(cohort.layers[index])
            clean, after_cut, after_control = arms.read(cohort.layers[index])
            logits = np.full((2, len(folds)), np.nan)
            for arm, activations in enumerate((after_cut, after_control)):
                rows = np.flatnonzero(~np.isnan(activations[:, 0]))
                if len(rows):
                    examples = [cohort.answers[row] for row in rows.tolist()]
                    logits[arm, rows] = probes.logits(activations[rows, None], examples)[:, 0].numpy()
            return logits, refit(clean, after_cut, after_control, labels, folds, probing, cohort.clean[:, index])

        by_layer = fit_layers(at_layer, len(cohort.layers), probing)
        logits, refitted = (np.stack(arrays, axis=-1) for arrays in zip(*by_layer, strict=True))
        information = Information.of(cohort, refitted, surface_features(cohort), folds)
        return cls(cut, cohort, Paired(logits[0], logits[1:]), information)

    @cached_property
    def excess(self) -> Float[ndarray, "row layer"]:
        """1 where only the cut flips the verdict, −1 where only its control does, and NaN without a control."""
        return paired_excess(self.cohort.clean, self.logits)

    def flip_rates(self, among: Bool[ndarray, "row 1"] | None = None) -> dict[str, "pd.DataFrame"]:
        """Estimate the cut's flip rate, its control's and their difference, on the rows that have a control."""
        counted = ~np.isnan(self.excess) if among is None else ~np.isnan(self.excess) & among
        bootstrap = self.cohort.bootstrap
        estimates = {
            "cut": bootstrap.rate(100 * flips(self.cohort.clean, self.logits.cut), counted),
            "control": bootstrap.rate(100 * flips(self.cohort.clean, self.logits.controls[0]), counted),
            "difference": bootstrap.paired_rates(100 * self.excess, counted),
        }
        return {name: pd.DataFrame(vars(each), index=list(self.cohort.layers)) for name, each in estimates.items()}

    def curves(self) -> Iterator[pd.DataFrame]:
        name = self.cut.name
        rates = self.flip_rates()
        for series, arm in ((name, "cut"), (f"{name}_control", "control")):
            yield rates[arm].reset_index(names="layer").assign(measure="sources", series=series, pathway="all")
        if self.information:
            n_rows = np.full(len(self.cohort.layers), self.information.count)
            for series, losses in zip((name, f"{name}_control"), self.information.resampled_losses(), strict=True):
                yield curve("sources_information", series, self.cohort.layers, estimate(losses, n_rows))

    def effects(self) -> Iterator[pd.DataFrame]:
        condition = source_condition(self.cut.name)
        rows = effect_rows(self.cohort, condition, self.logits.cut, cut=np.array(self.cut.name), is_source=self.excess)
        is_source = (rows["is_source"] == 1).astype("boolean").mask(rows["is_source"].isna())
        yield rows.assign(is_source=is_source)
        yield effect_rows(self.cohort, f"{condition} control", self.logits.controls[0])

    def verdicts(self, beats_chance: Bool[ndarray, " layer"], layer: int) -> Iterator[dict[str, object]]:
        """Yield the cut's rows of the table `sources`: one for all the answers, and one for each kind of passage."""
        tokens = only_where_testable(tokens_claim(self.cohort, self.logits), beats_chance)
        information = only_where_testable(information_claim(self.cohort, self.information), beats_chance)
        yield self._rates_at(layer, EVERY_ANSWER) | {
            "layers_flipping_more": number_ranges(tokens.loc[tokens["supported"], "layer"]),
            "flip_p_value": tokens["p_value"].min(),
            "auc_lost": information["effect"].mean(),
            "auc_lost_by_letter": information["control"].mean(),
            "p_value": information["p_value"].min(),
            "is_source": bool(information["supported"].any()),
            "beats_chance": bool(beats_chance.any()),
        }
        questions = [answer.question for answer in self.cohort.answers]
        if self.cut.name == PASSAGE and any(question.context_answer for question in questions):
            said, _ = what_passages_say(questions)
            kinds = np.array([kind_of_passage(question, said[question.id]) for question in questions])
            for kind in filter(kinds.__contains__, KINDS):
                yield self._rates_at(layer, kind, (kinds == kind)[:, None])

    def _rates_at(self, layer: int, name: str, among: Bool[ndarray, "row 1"] | None = None) -> dict[str, object]:
        rates: dict[str, Any] = {arm: table.loc[layer] for arm, table in self.flip_rates(among).items()}
        return {
            "cut": self.cut.name,
            "among": name,
            "layer": layer,
            "n": int(rates["cut"]["n"]),
            "flip_rate": rates["cut"]["value"],
            "flip_rate_control": rates["control"]["value"],
            "difference": rates["difference"]["value"],
            "low": rates["difference"]["low"],
            "high": rates["difference"]["high"],
        }

    def exclusions(self, examples: Answers) -> pd.DataFrame:
        lacking = list(filter(None, (missing_span(answer, self.cut.keys) for answer in examples)))
        n_uncontrolled = int((np.isnan(self.excess[:, 0]) & ~np.isnan(self.logits.cut[:, 0])).sum())
        return exclusion_rows(
            source_condition(self.cut.name), lacking + [missing_reason(self.cut.keys)] * n_uncontrolled
        )


def tabulate_sources(result: PathwayResult, examples: Answers, arms: Mapping[Cut, Arms]) -> dict[str, pd.DataFrame]:
    """Make the tables from the activations under each cut and its control, which have a row for each example."""
    # A run of format 1 does not record at which layers the probe beats chance.
    claims = result.claims.reindex(columns=["layer", "beats_chance"]).drop_duplicates("layer").set_index("layer")
    beats_chance = claims["beats_chance"].reindex(list(result.layers)).ne(False).to_numpy()
    found = [_Source.of(result, cut, of_cut) for cut, of_cut in arms.items()]
    return {
        "sources": pd.DataFrame(
            [row for each in found for row in each.verdicts(beats_chance, _best_layer(result))]
        ).astype({"is_source": "boolean", "beats_chance": "boolean"}),
        "effects": concatenate(rows for each in found for rows in each.effects()),
        "curves": concatenate(rows for each in found for rows in each.curves()),
        "charts": chart_rows(_CHARTS),
        "exclusions": concatenate(each.exclusions(examples) for each in found),
    }


def _series(control: str) -> dict[str, Series]:
    cuts = {name: Series(f"{label} cut") for name, label in _LABELS.items()}
    controls = {
        f"{name}_control": Series(f"{label}: {control}", "dashed", control=True, colour_of=name)
        for name, label in _LABELS.items()
    }
    return cuts | controls


_CHARTS = {
    "sources": Chart(
        "Verdicts flipped (%)",
        "How often cutting each source flips the probe's verdict, beside a cut of as many tokens that do not matter.",
        series=_series("its control"),
        reference=0.0,
        by_dataset=True,
    ),
    "sources_information": Chart(
        "Information about truth taken (AUC)",
        "How much worse probes that are refitted after each cut tell right from wrong than those refitted after its "
        "control. The thin lines are the same loss for the answer's first letter, which a mere disturbance takes too.",
        series=_series("the same for the first letter"),
        reference=0.0,
        by_dataset=True,
    ),
}
