"""The closing summary, in words. The report shows the same sentences.

It opens with the table of all verdicts. Then, for each model and dataset, `summarise` gives:

1. What a study of passages or of wrong parts found.
2. The headline: accuracy, how often the spans were found, the probe's AUC beside its baselines, and the refusals.
3. The verdict on each claim, with its strongest evidence and its control.
4. What the detectors and the further experiments found.
5. The rows that were left out, and any notes.
"""

from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

import pandas as pd

from anchor_lens.display import printable
from anchor_lens.results.cells import Cell, Tables, cells_of
from anchor_lens.results.experiment_sentences import experiment_findings
from anchor_lens.results.glance import Glance, Row
from anchor_lens.results.passages import passage_findings
from anchor_lens.results.refusals import refusal_findings
from anchor_lens.results.wording import difference_words
from anchor_lens.thresholds import MIN_GROUP


def summarise(tables: Tables) -> str:
    glance = Glance.of(list(cells_of(tables)))
    blocks = [glance.as_text(), *("\n  ".join(_lines_of(row)) for row in glance.rows)]
    return printable("\n\n".join(filter(None, blocks)))


def _lines_of(row: Row) -> Iterator[str]:
    cell = row.cell
    yield f"{cell.model} on {cell.dataset_title}"
    yield from _about_parts_and_passages(cell)
    yield from headline(cell)
    for verdict in row.verdicts.values():
        yield verdict.question
        yield f"   {verdict.answer}"
        for sentence in verdict.evidence.sentences if verdict.evidence else ():
            yield f"   {sentence}"
    yield from _about_detectors(cell["detection"])
    yield from experiment_findings(cell)

    exclusions = cell["exclusions"].to_dict("records")
    for exclusion in exclusions:
        yield f"Left out of {exclusion['scope']}: {exclusion['count']} ({exclusion['reason']})"
    if not exclusions:
        yield "No row was left out."
    for note in cell["notes"].get("note", ()):
        yield f"Note: {note}"


def _about_parts_and_passages(cell: Cell) -> list[str]:
    """Give the findings on detectors of wrong parts and on passages, which can be read without the four claims."""
    return [*_about_token_detectors(cell["token_detection"]), *passage_findings(cell)]


def further_findings(cell: Cell) -> list[str]:
    return [*_about_detectors(cell["detection"]), *_about_parts_and_passages(cell), *experiment_findings(cell)]


def headline(cell: Cell) -> list[str]:
    """Put a cell's row of the overview into words, with its refusals."""
    if pd.isna(cell.overview.get("answered")):
        return []
    return [
        *_about_answers(cell.overview, cell.noun),
        *_about_probe(cell.overview, cell.noun),
        *_about_positions(cell.overview, cell.cut_words),
        *refusal_findings(cell.overview, cell["refusals"], cell["refusal_gaps"]),
    ]


def _about_answers(row: dict[Any, Any], noun: str) -> list[str]:
    lines = []
    has_segments = not pd.isna(row.get("replies"))
    if row["answered"]:
        source = f" in {row['replies']:.0f} replies" if has_segments else ""
        counts = f"{row['correct']:.0f} of {row['answered']:.0f} {noun}{source}"
        lines.append(f"Accuracy: {row['accuracy']:.1f}% ({counts})")
    if not pd.isna(row.get("ungradable")):
        rows = "segments" if has_segments else "replies"
        lines.append(
            f"  {rows} that could not be graded, and count neither as right nor as wrong: {row['ungradable']:.0f}"
        )
    if not pd.isna(row.get("labelled_elsewhere")):
        lines.append(
            f"  {row['labelled_elsewhere']:.0f} were labelled elsewhere: their verdicts stand in place of grading"
        )
    lines += _about_options(row)
    coverage = {"right": row.get("span_coverage_correct"), "wrong": row.get("span_coverage_incorrect")}
    shares = [f"{share:.1f}% of {kind} {noun}" for kind, share in coverage.items() if not pd.isna(share)]
    if shares:
        lines.append(f"The tokens to cut and to probe were found for {' and '.join(shares)}")
    return lines


def _about_options(row: dict[Any, Any]) -> list[str]:
    """For multiple choice, give the accuracy by the right option's letter, and how often each letter was chosen."""
    accuracies = []
    choices = []
    for letter in ascii_uppercase:
        answered = row.get(f"answered_{letter}")
        if pd.isna(answered):
            continue
        if answered:
            accuracies.append(f"{letter} {row[f'accuracy_{letter}']:.0f}% of {answered:.0f}")
        choices.append(f"{letter} {row[f'chosen_{letter}']:.0f}")
    lines = []
    if accuracies:
        lines.append(f"  by the right option's position: {', '.join(accuracies)}")
    if choices:
        lines.append(f"  options chosen (a probe can learn a liking for one): {', '.join(choices)}")
    return lines


def _about_probe(row: dict[Any, Any], noun: str) -> list[str]:
    lines = []
    if isinstance(row.get("probe"), str):
        lines.append(f"Probe: {row['probe']}")
    if pd.isna(row.get("auc")):
        if not pd.isna(row.get("best_layer")):
            lines.append(f"Best probe AUC: not given for under {MIN_GROUP} answers")
        return lines
    surface = "relation, popularity" if pd.isna(row.get("auc_position")) else "relation, popularity, position"
    lines += [
        f"Best probe AUC: {_with_interval(row, 'auc')} at telling right from wrong among {row['analysed']:.0f} {noun}, "
        f"where shuffled labels give {row['auc_shuffled']:.3f}",
        f"  each fold chose its layer on the other folds, most often layer {row['best_layer']:.0f}",
        f"  the question alone gives {row['auc_question_only']:.3f}, token log-probability {row['auc_logprob']:.3f}, "
        f"and {surface} and length {row['auc_surface']:.3f}",
    ]
    if not pd.isna(row["auc_within_relation"]):
        lines.append(f"  among questions of one relation, the probe has {row['auc_within_relation']:.3f}")
    if not pd.isna(row.get("auc_position")):
        lines.append(f"  position and length alone give {row['auc_position']:.3f}")
    if not pd.isna(row.get("auc_within_reply")):
        lines.append(
            f"  within a reply, the probe has {row['auc_within_reply']:.3f}, token log-probability "
            f"{row['auc_logprob_within_reply']:.3f}, and position and length {row['auc_position_within_reply']:.3f}"
        )
    return lines


def _about_positions(row: dict[Any, Any], cut_words: str) -> list[str]:
    """Say whether the knockout flips more of a reply's first segments than of its later ones."""
    if pd.isna(row.get("position_gap")):
        return []

    def points(name: str) -> str:
        if pd.isna(row[name]):
            return "an unknown amount more"
        return difference_words(row[name], row[f"{name}_low"], row[f"{name}_high"], ".1f", " points", ("more", "fewer"))

    return [
        f"At layer {row['best_layer']:.0f}, cutting {cut_words} flips the verdict on {row['flip_rate_first']:.1f}% of "
        f"first segments and {row['flip_rate_later']:.1f}% of later ones, and a random cut on "
        f"{row['flip_rate_first_random']:.1f}% and {row['flip_rate_later_random']:.1f}%",
        f"  beyond the random cut, it flips {points('position_gap')} of the first segments than of the later ones; "
        f"at the same grade, relation and score, {points('adjusted_position_gap')}",
    ]


def _about_detectors(detection: pd.DataFrame) -> list[str]:
    """Give the combined detector's AUC beside the plain probe, the best baseline and shuffled labels."""
    if detection.empty or detection["auc"].isna().all():
        return []
    methods = detection.set_index("method")
    ours: Any = methods.loc["combined"]
    rival = str(methods.loc[methods["kind"] == "baseline", "auc"].idxmax())
    return [
        f"Detection AUC: combined, our detector of wrong answers, has {_with_interval(ours, 'auc')}, which is "
        f"{_lead(ours, 'difference')} the plain probe",
        f"  the best baseline, {rival}, has {methods['auc'][rival]:.3f}, "
        f"and shuffled labels give {methods['auc']['shuffled']:.3f}",
    ]


def _about_token_detectors(table: pd.DataFrame) -> Iterator[str]:
    """For each level, give our detector's AUC, its lead over the best rival, and the control."""
    for level, rows in table.groupby("level", sort=False) if len(table) else ():
        methods = rows.set_index("method")
        ours: Any = methods.loc["detector"]
        opening = f"Finding the wrong {ours['n_wrong']:,} of {ours['n']:,} {level}"
        if pd.isna(ours["auc"]):
            yield f"{opening}: too few for an AUC"
            continue
        shuffled = methods["auc"]["shuffled"]
        yield f"{opening}: our detector has an AUC of {_with_interval(ours, 'auc')}, and shuffled labels {shuffled:.3f}"
        rivals = methods[~methods["kind"].isin(["ours", "control"])]
        for suffix in ("", "_within_writer"):
            if not pd.isna(ours.get(f"auc{suffix}")):
                best = str(rivals[f"auc{suffix}"].idxmax())
                subject = f"within a writer it has {ours[f'auc{suffix}']:.3f}, which" if suffix else "that"
                yield f"  {subject} is {_lead(rivals.loc[best], f'lead{suffix}')} the best rival, {best}"


def _with_interval(row: Any, column: str) -> str:
    return f"{row[column]:.3f} [{row[f'{column}_low']:.3f}, {row[f'{column}_high']:.3f}]"


def _lead(row: Any, column: str) -> str:
    if row[f"{column}_low"] == row[f"{column}_high"] == 0:
        return "the same as"
    return difference_words(row[column], row[f"{column}_low"], row[f"{column}_high"], ".3f", words=("above", "below"))
