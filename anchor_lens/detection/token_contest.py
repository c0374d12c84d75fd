"""From labelled long replies to a `TokenDetector`, and its comparison with the field's other methods.

1. Split the replies into segments, and give each token, segment and reply its label and its fold.
2. Read what each method needs of each token (`token_evidence.py`).
3. Fit, choose and calibrate each method in the same way, on the same folds (`token_search.py`).
4. Compare their held-out AUCs on the same resamples of related replies, so that the differences are paired.
"""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit

from anchor_lens.core.cohort import correctness, exclusion_rows
from anchor_lens.core.experiment import check_subject
from anchor_lens.core.measuring import refuse_another_tokenizer
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.shards import grade_objection
from anchor_lens.data.answer import Answer, Segment, reply_id_of, token_ranges
from anchor_lens.data.answers import Answers, as_answers, refuse_mixed_rules
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.segments import Splitter, count_unplaced_spans
from anchor_lens.data.splitting import ITEMS, SENTENCES
from anchor_lens.data.verdicts import marked_ranges
from anchor_lens.detection.held_out import calibration_error
from anchor_lens.detection.origin import Origin, prompt_of
from anchor_lens.detection.token_detector import TokenDetector, count_by_probability
from anchor_lens.detection.token_evidence import ACTIVATIONS, Evidence, gather
from anchor_lens.detection.token_layout import LAST, MEAN, WORST, Layout
from anchor_lens.detection.token_search import (
    ANSWERS,
    LEVELS,
    REAL,
    SEGMENTS,
    SHUFFLED,
    TOKENS,
    Contestant,
    Level,
    Outcome,
    candidates,
)
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.hooks.sites import Layers, check_indices, check_vector_site, layers_of, site_and_layers
from anchor_lens.model.generation import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.probes.crossfit import out_of_fold, require_both_classes
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.progress import track
from anchor_lens.results.frames import concatenate, write_tables
from anchor_lens.results.saving import ToSave
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results, results_for, tables_of
from anchor_lens.stats.bootstrap import Bootstrap, auc_estimate, estimate, random_stream

OURS = "detector"
KINDS = {
    OURS: "ours",
    "token_probe": "published",
    "lookback": "published",
    "overlap": "baseline",
    "passage_gain": "baseline",
    "probability": "baseline",
    "surface": "baseline",
    "writer": "baseline",
    "shuffled": "control",
}
_DEFAULT_LAYERS = 6
_MOST_TOKENS_OF_A_LABEL = 4000
"""That a probe is fitted on. Neighbouring tokens are much alike, so more would add little but time."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TokenDetectionResult(Results):
    """The tables that compare detectors of wrong parts, with ours ready for use. Printing it gives the findings."""

    detector: TokenDetector
    """Our detector, fitted on all the replies."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `token_detection_scores`, which has each segment's and answer's held-out scores."""
        return self.token_detection_scores.copy()

    def _renamed(self, names: Mapping[str, str]) -> "TokenDetectionResult":
        return replace(super()._renamed(names), detector=self.detector._as_fitted_on(names[self.detector.dataset]))

    def _to_save(self) -> ToSave:
        return ToSave(tables_of(self), detectors=[self.detector._to_save()])

    def _write(self, folder: Path) -> None:
        self.detector._write(folder)
        write_tables(tables_of(self), folder)


def token_detection(
    lens: Lens,
    answers: Iterable[Answer] | PathwayResult,
    *,
    segments: Splitter | None = None,
    site: str = "resid_post",
    layers: Layers | slice | str = None,
    folds: int = ProbeSettings.folds,
    probe_c: float = ProbeSettings.probe_c,
    seed: int = 0,
) -> TokenDetectionResult:
    """Fit a detector of the wrong parts of long replies, and compare it with the field's methods on held-out folds.

    Replies that share a passage, a subject or a question stay in one fold. Each method's layer, pooling, smoothing,
    penalty and calibration are chosen inside the training folds.

    Args:
        lens: The model that reads the replies. It need not be the one that wrote them.
        answers: Replies whose questions have `wrong_spans` or gold lists, or segments with any grades, or the result of
            `pathways` on segments. A token has the label of its segment, unless `wrong_spans` say more.
        segments: How whole replies are split, as for `Answers.segments`. By default that is into `items` under the
            prompt `list`, and otherwise into `sentences`.
        site: Where in a layer the probes read.
        layers: The layers to choose among; by default six, from a quarter of the depth to the last.
        folds: Into how many parts the replies are split.
        probe_c: The inverse strength of the probes' L2 penalty. A tenth of it is tried too.
        seed: Seeds the folds, the sample of tokens, the shuffle and the intervals.

    Returns:
        The comparison's tables, for tokens, segments and whole answers, and in `detector` ours, fitted on everything.

    Example:
        found = al.analyses.token_detection(lens, lens.answer(al.load_questions("labelled.jsonl")))
        found.detector.highlight(lens, new_answers).save("doubts.html")
    """
    settings = ProbeSettings(folds=folds, probe_c=probe_c, device=str(lens.device))
    site, chosen = site_and_layers(site, layers_of(layers, lens.n_layers))
    if chosen is None:
        chosen = sorted(
            set(np.linspace(lens.n_layers // 4, lens.n_layers - 1, _DEFAULT_LAYERS).round().astype(int).tolist())
        )
    read_layers = check_indices(chosen, lens.n_layers, "layer")
    check_vector_site(site)

    # 1. Segments, labels and folds.
    rows = _graded_segments(lens, answers, segments)
    layout = Layout.of(rows)
    refuse_another_prompt(Encoder(lens.tokenizer, prompt_of(rows)), layout.replies)
    for reply in layout.replies:
        refuse_another_tokenizer(lens, reply)
    groups = related_groups([reply.question for reply in layout.replies])
    segment_folds = assign_folds(groups[layout.reply_of_row], folds, seed)
    require_both_classes(correctness(rows), segment_folds)
    levels = _levels(rows, layout, segment_folds, seed)

    # 2. and 3. Every method.
    evidence = gather(lens, layout.replies, site, read_layers)
    contestants = _contest(evidence, len(read_layers), layout, levels, settings)
    outcomes = {method: contestant.finish(layout) for method, contestant in contestants.items()}
    logits = {method: {name: of_level.held_out for name, of_level in outcomes[method].items()} for method in outcomes}
    writers = pd.factorize(np.array([reply.question.writer or "" for reply in layout.replies]))[0]
    if writers.any():
        logits["writer"] = {name: _by_writer(level, writers) for name, level in levels.items()}
    logits = {method: logits[method] for method in KINDS if method in logits}

    # 4. The comparison.
    detector = _detector(lens, rows, site, read_layers, contestants[OURS], outcomes[OURS], levels[TOKENS])
    arguments = {"site": site, "layers": read_layers, "folds": folds, "probe_c": probe_c, "seed": seed}
    choices = _describe_choices(contestants[OURS], read_layers)
    tables = {
        "token_detection": concatenate(_compared(name, levels[name], logits, groups, writers, seed) for name in LEVELS),
        "token_detection_scores": concatenate(_score_rows(rows, layout, levels, logits)),
        "conditions": pd.DataFrame(
            [{"experiment": "token_detection", "arguments": json.dumps(arguments), "finding": choices}]
        ),
    }
    notes = list(_cautions(layout, evidence))
    if not isinstance(answers, PathwayResult):  # which has said these things itself
        tables["exclusions"] = exclusion_rows("token_detection", rows.excluded.values())
        n_unplaced = count_unplaced_spans(rows)
        if n_unplaced:
            notes.append(f"{n_unplaced} wrong spans lie in no segment, and so make none wrong.")
    for note in notes:
        warnings.warn(note, AnchorLensWarning, stacklevel=2)
    tables["notes"] = pd.DataFrame({"note": notes if isinstance(answers, PathwayResult) else [*rows.notes, *notes]})
    return TokenDetectionResult(**tables_of(results_for(rows.model, rows.dataset, tables)), detector=detector)


# 1. Segments, labels and folds


def _graded_segments(lens: Lens, given: Iterable[Answer] | PathwayResult, splitter: Splitter | None) -> Answers:
    if isinstance(given, PathwayResult):
        check_subject("token_detection", lens, given)
        answers = given.examples
    else:
        answers = as_answers(given, lens.name)
    if len({answer.id for answer in answers}) < len(answers):
        raise AnchorLensError("Two answers share an id, so their rows could not be told apart.")
    refuse_mixed_rules(answers)
    if splitter is not None or not all(isinstance(answer, Segment) for answer in answers):
        answers = answers.segments(splitter or (ITEMS if prompt_of(answers).by_item else SENTENCES))
    graded = answers.without(grade_objection)
    if correctness(graded).all():
        raise UndefinedError(
            f"None of {len(answers)} segments is graded wrong, so no detector can be fitted. Give the questions "
            "their `wrong_spans`, or pass `answers.segments(..., grader=...)` with a grader of your own."
        )
    return graded


def _levels(rows: Answers, layout: Layout, segment_folds: Int[ndarray, " row"], seed: int) -> dict[str, Level]:
    reply_folds = np.empty(len(layout.replies), dtype=int)
    reply_folds[layout.reply_of_row] = segment_folds
    is_right = correctness(rows)

    def level(name: str, labels: ndarray, replies: ndarray, is_labelled: ndarray | None = None) -> Level:
        is_labelled = np.ones(len(labels), dtype=bool) if is_labelled is None else is_labelled
        shuffled = labels.copy()
        shuffled[is_labelled] = random_stream(seed, "shuffle", name).permutation(labels[is_labelled])
        return Level(np.column_stack([labels, shuffled]), replies, reply_folds[replies], is_labelled, is_labelled)

    token_labels, is_labelled = _token_labels(rows, layout)
    tokens = level(TOKENS, token_labels, layout.reply_of_token, is_labelled)
    is_sampled = np.zeros_like(is_labelled)
    for label in (True, False):
        members = np.flatnonzero(is_labelled & (token_labels == label))
        is_sampled[random_stream(seed, "tokens", label).permutation(members)[:_MOST_TOKENS_OF_A_LABEL]] = True
    is_all_right = np.bincount(layout.reply_of_row, ~is_right) == 0
    return {
        TOKENS: replace(tokens, is_fitted=is_sampled),
        SEGMENTS: level(SEGMENTS, is_right, layout.reply_of_row),
        ANSWERS: level(ANSWERS, is_all_right, np.arange(len(layout.replies))),
    }


def _token_labels(rows: Answers, layout: Layout) -> tuple[Bool[ndarray, " token"], Bool[ndarray, " token"]]:
    """Return whether each token is right, and whether it lies in a graded segment and so has a label at all."""
    is_right = np.ones(layout.reply_edges[-1], dtype=bool)
    is_labelled = np.zeros_like(is_right)
    for segment, is_correct, tokens in zip(rows, correctness(rows), layout.tokens_of_row, strict=True):
        assert isinstance(segment, Segment)
        is_labelled[tokens] = True
        if is_correct:
            continue
        if segment.question.wrong_spans is None:
            is_right[tokens] = False
            continue
        ranges = token_ranges(segment)
        starts, ends = np.array([ranges[position] for position in segment.spans["answer"]]).T
        for start, end in marked_ranges(segment):
            is_right[tokens] &= (ends <= start) | (end <= starts)
    return is_right, is_labelled


# 3. Every method


def _contest(
    evidence: Evidence, n_layers: int, layout: Layout, levels: Mapping[str, Level], settings: ProbeSettings
) -> dict[str, Contestant]:
    contestants = {
        OURS: Contestant(levels),
        "token_probe": Contestant(levels),
        "shuffled": Contestant(levels, SHUFFLED),
    }
    for view in track(range(n_layers), "Fitting the detector", "layers"):
        tokens = evidence.read(ACTIVATIONS, view)
        pooled = {pooling: layout.pooled(tokens, pooling) for pooling in (MEAN, LAST)}
        for candidate in candidates(view, tokens, pooled, layout, levels, settings, n_columns=2):
            contestants[OURS].offer(candidate)
            contestants["shuffled"].offer(candidate)
            # The published probe scores each token alone, and a span by its most doubtful token.
            if candidate.design.pooling in (None, WORST) and not candidate.design.half_life:
                contestants["token_probe"].offer(candidate)

    rivals = [name for name in evidence.names if name != ACTIVATIONS]
    for name in track(rivals, "Fitting the rivals", "rivals"):
        tokens, of_segments = _features_of_rival(name, evidence, layout)
        # A few scores need hardly any penalty.
        penalised = settings if name == "lookback" else replace(settings, probe_c=1.0)
        contestants[name] = Contestant(levels)
        for candidate in candidates(0, tokens, {MEAN: of_segments}, layout, levels, penalised, n_columns=1):
            contestants[name].offer(candidate)
    return contestants


def _features_of_rival(name: str, evidence: Evidence, layout: Layout) -> tuple[ndarray, ndarray]:
    """Return a rival's features for each token and for each segment."""
    tokens = evidence.read(name)
    means = layout.pooled(tokens, MEAN)
    if name == "lookback":
        return tokens, means
    if name not in ("overlap", "surface"):
        return tokens, np.hstack([means, layout.pooled(tokens, WORST), -layout.pooled(-tokens, WORST)])
    positions = evidence.read("surface")
    lengths = np.log([[each.stop - each.start] for each in layout.tokens_of_row])
    surface = np.hstack([layout.pooled(positions, WORST), layout.pooled(positions, LAST), lengths])
    return (tokens, surface) if name == "surface" else (np.hstack([tokens, positions]), np.hstack([means, surface]))


def _by_writer(level: Level, writers: Int[ndarray, " reply"]) -> Float[ndarray, " row"]:
    rows = level.is_labelled
    one_hot = (writers[level.replies[rows], None] == np.unique(writers)).astype(np.float32)
    logits = np.full(len(rows), np.nan)
    logits[rows] = out_of_fold(one_hot, level.labels[rows, REAL], level.folds[rows])
    return logits


def _detector(
    lens: Lens,
    rows: Answers,
    site: str,
    layers: Sequence[int],
    ours: Contestant,
    outcomes: Mapping[str, Outcome],
    tokens: Level,
) -> TokenDetector:
    """Keep the candidates that did best with no fold held out."""
    kept = {level: best[max(best)] for level, best in ours.best.items()}
    used = sorted({candidate.design.view for candidate in kept.values()})
    labelled = tokens.is_labelled
    return TokenDetector(
        Origin.of(lens, rows, MeasureSettings(site=site), tuple(layers[view] for view in used)),
        {level: replace(each.design, view=used.index(each.design.view)) for level, each in kept.items()},
        {level: candidate.probe for level, candidate in kept.items()},
        {level: outcome.calibration for level, outcome in outcomes.items()},
        count_by_probability(outcomes[TOKENS].by_outer[labelled, -1], tokens.labels[labelled, REAL]),
    )


# 4. The comparison


def _compared(
    name: str,
    level: Level,
    logits: Mapping[str, Mapping[str, ndarray]],
    groups: Int[ndarray, " reply"],
    writers: Int[ndarray, " reply"],
    seed: int,
) -> pd.DataFrame:
    """Make one level's rows of the table `token_detection`. Every AUC compares only rows of one fold."""
    rows = level.is_labelled
    replies = level.replies[rows]
    folds = level.folds[rows]
    labels = {method: level.labels[rows, SHUFFLED if method == "shuffled" else REAL] for method in logits}
    bootstrap = Bootstrap(groups[replies], seed)
    table = pd.DataFrame({"level": name, "method": list(logits), "kind": [KINDS[method] for method in logits]})

    scopes = {"": folds}
    if writers.any():
        scopes["_within_writer"] = folds * len(writers) + writers[replies]
    for suffix, strata in scopes.items():
        resampled = np.hstack(
            [bootstrap.resampled_auc(logits[method][name][rows, None], labels[method], strata) for method in logits]
        )
        lead = estimate(resampled[:, :1] - resampled, np.full(len(logits), rows.sum()))
        for column, of_column in ((f"auc{suffix}", auc_estimate(resampled, labels[OURS])), (f"lead{suffix}", lead)):
            table[column] = of_column.value
            table[f"{column}_low"] = of_column.low
            table[f"{column}_high"] = of_column.high
    errors = [calibration_error(expit(logits[method][name][rows]), labels[method]) for method in logits]
    return table.assign(calibration_error=errors, n=int(rows.sum()), n_wrong=int((~labels[OURS]).sum()))


def _score_rows(
    rows: Answers, layout: Layout, levels: Mapping[str, Level], logits: Mapping[str, Mapping[str, ndarray]]
) -> Iterator[pd.DataFrame]:
    ids = {SEGMENTS: [row.id for row in rows], ANSWERS: list(map(reply_id_of, layout.replies))}
    for name, of_level in ids.items():
        level = levels[name]
        for method, by_level in logits.items():
            correct = level.labels[:, SHUFFLED if method == "shuffled" else REAL]
            columns = {"fold": level.folds, "method": method, "probability": expit(by_level[name]), "correct": correct}
            yield pd.DataFrame({"level": name, "id": of_level, **columns})


def _describe_choices(ours: Contestant, layers: Sequence[int]) -> str:
    """Say what the kept detector reads, and how many of the folds chose the same without seeing their own rows."""
    *of_folds, segments = [candidate.design for candidate in ours.best[SEGMENTS].values()]
    *_, tokens = [candidate.design for candidate in ours.best[TOKENS].values()]
    n_same = sum((design.view, design.pooling) == (segments.view, segments.pooling) for design in of_folds)
    smoothing = (
        f"smoothed over earlier ones with a half-life of {tokens.half_life}" if tokens.half_life else "each alone"
    )
    return (
        f"the detector scores a segment by its {segments.pooling} at layer {layers[segments.view]}, and tokens at "
        f"layer {layers[tokens.view]}, {smoothing}; without their own rows, {n_same} of {len(of_folds)} folds chose "
        "the same for segments"
    )


def _cautions(layout: Layout, evidence: Evidence) -> Iterator[str]:
    n_without = sum(not reply.spans.get("context") for reply in layout.replies)
    if n_without:
        yield (
            f"{n_without} of {len(layout.replies)} replies have no passage, so lookback, overlap and passage_gain "
            "take the question in its place."
        )
    if "lookback" not in evidence.names:
        yield "This model's attention cannot be read or cut, so lookback and passage_gain are left out."
    if evidence.by_reply[0]["probability"][0].shape[-1] == 1:
        yield "This model's stream does not give its logits, so the rival probability has no entropy."
