"""The closing summary, in words. The report shows the same sentences.

A cell is one model on one dataset. For each cell, `summarise` gives:

1. The headline: accuracy, how often the spans were found, the probe's AUC beside its baselines, and the refusals.
2. The verdict on each claim, with its strongest evidence and its control.
3. What the detectors and the further experiments found.
4. The rows that were left out, and any notes.
"""

from collections.abc import Iterator, Mapping
from string import ascii_uppercase
from typing import Any

import pandas as pd

from anchor_lens.display import number_ranges, printable
from anchor_lens.results.passages import passage_findings
from anchor_lens.results.refusals import refusal_findings

CLAIMS = {
    "tokens": "1. These tokens matter more than others",
    "truth": "2. The effect concerns truth",
    "groups": "3. The groups differ in more than the probe's verdict",
    "information": "4. The cut removes information about truth",
}
WORTH = {"tokens": 5.0, "truth": 5.0, "groups": 10.0, "information": 0.02}
"""The smallest effect that is worth finding, in the units below. One that is shown to be smaller is called absent."""
_UNITS = {"tokens": "points", "truth": "points", "groups": "points of accuracy", "information": "of AUC"}
_CELL_TABLES = (
    "claims",
    "curves",
    "gaps",
    "refusals",
    "refusal_gaps",
    "detection",
    "token_detection",
    "conflict",
    "copying_heads",
    "sources",
    "conditions",
    "exclusions",
    "notes",
)


Tables = Mapping[str, pd.DataFrame]


def summarise(tables: Tables) -> str:
    blocks = []
    for overview, cell in by_cell(tables):
        lines = [f"{overview['model']} on {overview['dataset']}", *headline(overview, cell)]
        for claim, title in claims_in(cell).items():
            verdict, evidence = judge_claim(claim, cell)
            lines.append(f"{title}: {verdict}")
            if evidence:
                lines.append(f"   {evidence}")
        lines += detection_findings(cell["detection"])
        lines += token_detection_findings(cell["token_detection"])
        lines += passage_findings(cell)
        lines += experiment_findings(cell)

        exclusions = cell["exclusions"].to_dict("records")
        for exclusion in exclusions:
            lines.append(f"Left out of {exclusion['scope']}: {exclusion['count']} ({exclusion['reason']})")
        if not exclusions:
            lines.append("No row was left out.")
        lines += [f"Note: {note['note']}" for note in cell["notes"].to_dict("records")]
        blocks.append("\n  ".join(lines))
    return printable("\n\n".join(blocks))


def by_cell(tables: Tables) -> Iterator[tuple[dict[Any, Any], Tables]]:
    """Yield each cell's row of the overview, with its rows of the tables that the findings draw on.

    The result of an experiment alone has no overview. Its row then holds only the model and the dataset.
    """
    overviews = tables["overview"].to_dict("records")
    listed = {(row["model"], row["dataset"]) for row in overviews}
    with_experiments = dict.fromkeys((row["model"], row["dataset"]) for row in tables["conditions"].to_dict("records"))
    for model, dataset in with_experiments:
        if (model, dataset) not in listed:
            overviews.append({"model": model, "dataset": dataset})
    for overview in overviews:
        yield overview, {name: _rows_of_cell(tables[name], overview) for name in _CELL_TABLES}


def _rows_of_cell(table: pd.DataFrame, overview: dict[Any, Any]) -> pd.DataFrame:
    if table.empty:
        return table
    is_in_cell: pd.Series[bool] = (table["model"] == overview["model"]) & (table["dataset"] == overview["dataset"])
    return table[is_in_cell]


def headline(row: dict[Any, Any], cell: Tables) -> list[str]:
    """Put a cell's row of the overview into words, with its refusals."""
    if pd.isna(row.get("answered")):
        return []
    return [
        *_about_answers(row),
        *_about_probe(row),
        *_about_positions(row),
        *refusal_findings(row, cell["refusals"], cell["refusal_gaps"]),
    ]


def _noun(row: dict[Any, Any]) -> str:
    return "answers" if pd.isna(row.get("replies")) else "segments"


def _about_answers(row: dict[Any, Any]) -> list[str]:
    lines = []
    has_segments = not pd.isna(row.get("replies"))
    if row["answered"]:
        source = f" in {row['replies']:.0f} replies" if has_segments else ""
        counts = f"{row['correct']:.0f} of {row['answered']:.0f} {_noun(row)}{source}"
        lines.append(f"Accuracy: {row['accuracy']:.1f}% ({counts})")
    if not pd.isna(row.get("ungradable")):
        ungradable = f"{row['ungradable']:.0f} {'segments' if has_segments else 'replies'}"
        lines.append(f"  {ungradable} could not be graded, and count neither as right nor as wrong")
    if not pd.isna(row.get("labelled_elsewhere")):
        lines.append(
            f"  {row['labelled_elsewhere']:.0f} were labelled elsewhere: their verdicts stand in place of grading"
        )
    lines += _about_options(row)
    coverage = {"right": row.get("span_coverage_correct"), "wrong": row.get("span_coverage_incorrect")}
    shares = [f"{share:.1f}% of {kind} {_noun(row)}" for kind, share in coverage.items() if not pd.isna(share)]
    if shares:
        lines.append(f"Spans found for {' and '.join(shares)}")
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


def _about_probe(row: dict[Any, Any]) -> list[str]:
    lines = []
    if isinstance(row.get("probe"), str):
        lines.append(f"Probe: {row['probe']}")
    if pd.isna(row.get("auc")):
        if not pd.isna(row.get("best_layer")):
            lines.append("Best probe AUC: not given for under 20 answers")
        return lines
    surface = "relation, popularity" if pd.isna(row.get("auc_position")) else "relation, popularity, position"
    lines += [
        f"Best probe AUC: {row['auc']:.3f} [{row['auc_low']:.3f}, {row['auc_high']:.3f}] on {row['analysed']:.0f} "
        f"{_noun(row)}, choosing the layer inside the training folds (most often {row['best_layer']:.0f})",
        f"  beside: question only {row['auc_question_only']:.3f}, token log-probability {row['auc_logprob']:.3f}, "
        f"{surface} and length {row['auc_surface']:.3f}, shuffled labels {row['auc_shuffled']:.3f}",
    ]
    if not pd.isna(row["auc_within_relation"]):
        lines.append(f"  within relation: {row['auc_within_relation']:.3f}")
    if not pd.isna(row.get("auc_position")):
        lines.append(f"  position and length alone: {row['auc_position']:.3f}")
    if not pd.isna(row.get("auc_within_reply")):
        lines.append(
            f"  within a reply: {row['auc_within_reply']:.3f}, beside token log-probability "
            f"{row['auc_logprob_within_reply']:.3f}, position and length {row['auc_position_within_reply']:.3f}"
        )
    return lines


def _about_positions(row: dict[Any, Any]) -> list[str]:
    """Say whether the knockout flips more of a reply's first segments than of its later ones."""
    if pd.isna(row.get("position_gap")):
        return []

    def points(name: str) -> str:
        if pd.isna(row[name]):
            return "an unknown amount"
        interval = "" if pd.isna(row[f"{name}_low"]) else f" [{row[f'{name}_low']:+z.1f}, {row[f'{name}_high']:+z.1f}]"
        return f"{row[name]:+z.1f} points{interval}"

    return [
        f"At layer {row['best_layer']:.0f} the knockout flips {row['flip_rate_first']:.1f}% of first segments and "
        f"{row['flip_rate_later']:.1f}% of later ones, a random cut {row['flip_rate_first_random']:.1f}% and "
        f"{row['flip_rate_later_random']:.1f}%",
        f"  its excess over the random cut, first less later: {points('position_gap')}; "
        f"at the same grade, relation and clean score, {points('adjusted_position_gap')}",
    ]


def claims_in(cell: Tables) -> dict[str, str]:
    """Return the titles of the claims that this cell has rows for. Runs of format 1 have only three claims."""
    present = set(cell["claims"].get("claim", ()))
    return {claim: title for claim, title in CLAIMS.items() if claim in present}


def judge_claim(claim: str, cell: Tables) -> tuple[str, str]:
    """Return the verdict on a claim, and its strongest evidence with its control. An untestable claim has none."""
    rows = cell["claims"][cell["claims"]["claim"] == claim]
    tested = rows.dropna(subset="p_value")
    supported = rows[rows["supported"]]
    if "beats_chance" in rows and rows["beats_chance"].eq(False).all():
        return "not testable (the probe does not beat chance)", ""
    if tested.empty:
        return f"not testable (groups of under 20){_why_unsupported(claim, rows)}", ""

    if supported.empty:
        verdict = f"not supported{_why_unsupported(claim, rows)}"
    else:
        noun = "layers" if len(supported) > 1 else "layer"
        verdict = f"supported at {noun} {number_ranges(supported['layer'])}"
    if len(tested) < len(rows):
        verdict += f" (testable at {len(tested)} of {len(rows)} layers)"

    if claim == "information":
        return verdict, _evidence_over_layers(tested, cell["curves"])
    return verdict, _evidence_at_best_layer(claim, tested, cell["gaps"])


def _why_unsupported(claim: str, rows: pd.DataFrame) -> str:
    """Return the end of a verdict, which says whether there were too few examples or the effect is absent."""
    questions_needed = rows.get("questions_needed", pd.Series()).dropna()
    if questions_needed.any():
        if rows["at_most"].isna().all():
            needed = questions_needed.min()
        else:  # the layer whose effect may be largest is the likeliest to settle the claim
            needed = rows["questions_needed"].iloc[rows["at_most"].argmax()]
        return f"; too few examples to tell, and about {needed:,.0f} questions would settle it"
    if rows.get("at_most", pd.Series()).notna().any():
        return f"; absent, or under {WORTH[claim]:g} {_UNITS[claim]}"
    return ""


def _evidence_over_layers(tested: pd.DataFrame, curves: pd.DataFrame) -> str:
    """Give the evidence for the claim on information, which rests on the mean AUCs of refitted probes."""
    best = strongest_case("information", tested)
    aucs = curves[curves["measure"] == "information"].groupby("series")["value"].mean()
    control = "is always the same" if pd.isna(best["control"]) else f"changes by {-tested['control'].mean():+.3f}"
    p_value = "p < 0.001" if best["p_value"] < 0.001 else f"p = {best['p_value']:.3f}"
    return (
        f"mean AUC over the layers: {aucs['clean']:.3f} clean, {aucs['random']:.3f} after a random cut and "
        f"{aucs['knockout']:.3f} after the knockout ({p_value}, most at layer {best['layer']}); "
        f"the control, the answer's first letter, {control}"
    )


def _evidence_at_best_layer(claim: str, tested: pd.DataFrame, gaps: pd.DataFrame) -> str:
    best = strongest_case(claim, tested)
    if claim == "tokens":
        evidence = f"the knockout flips {best['effect']:.1f}%, a random one {best['control']:.1f}%"
    elif claim == "truth":
        evidence = f"{best['effect']:.1f} points over random, at most {best['control']:.1f} on shuffled labels"
    else:
        gap = strongest_gap(gaps, int(best["layer"]))
        interval = "" if pd.isna(gap["low"]) else f" [{gap['low']:+.2f}, {gap['high']:+.2f}]"
        evidence = (
            f"{gap['measure']} gap {best['control']:+.2f} raw, "
            f"{gap['gap']:+.2f}{interval} adjusted among {gap['among']}"
        )
    return f"strongest case, layer {best['layer']}: {evidence} (corrected p = {best['p_value']:.3f})"


def strongest_case(claim: str, tested: pd.DataFrame) -> Any:
    """Return the row that a claim's verdict quotes: the strongest supported row, or else the strongest of all."""
    # The groups' gaps are in different units, so only their p-values can be compared.
    strength = -tested["p_value"] if claim == "groups" else tested["effect"] - tested["control"].fillna(0)
    weakest_first = tested.assign(strength=strength).sort_values(["supported", "strength", "effect"], kind="stable")
    return weakest_first.iloc[-1]


def strongest_gap(gaps: pd.DataFrame, layer: int) -> Any:
    """Return the pathway analysis's gap with the lowest p-value at this layer, which the claim on groups quotes."""
    at_layer = gaps[(gaps["layer"] == layer) & (gaps["experiment"] == "pathways")]
    return at_layer.iloc[at_layer["p_value"].argmin()]


def detection_findings(detection: pd.DataFrame) -> list[str]:
    """Give the combined detector's AUC beside the plain probe, the best baseline and shuffled labels."""
    if detection.empty or detection["auc"].isna().all():
        return []
    methods = detection.set_index("method")
    ours: Any = methods.loc["combined"]
    rival = str(methods.loc[methods["kind"] == "baseline", "auc"].idxmax())
    return [
        f"Detection AUC: combined {ours['auc']:.3f} [{ours['auc_low']:.3f}, {ours['auc_high']:.3f}], "
        f"{ours['difference']:+.3f} [{ours['difference_low']:+.3f}, {ours['difference_high']:+.3f}] "
        "against the plain probe",
        f"  beside: best baseline ({rival}) {methods['auc'][rival]:.3f}, "
        f"shuffled labels {methods['auc']['shuffled']:.3f}",
    ]


def token_detection_findings(table: pd.DataFrame) -> Iterator[str]:
    """For each level, give our detector's AUC, its lead over the best rival, and the control."""

    def with_interval(row: Any, name: str, sign: str = "") -> str:
        return f"{row[name]:{sign}.3f} [{row[f'{name}_low']:{sign}.3f}, {row[f'{name}_high']:{sign}.3f}]"

    for level, rows in table.groupby("level", sort=False) if len(table) else ():
        methods = rows.set_index("method")
        ours: Any = methods.loc["detector"]
        counts = f"{ours['n_wrong']:,} of {ours['n']:,} {level}"
        if pd.isna(ours["auc"]):
            yield f"Finding the wrong {counts}: too few for an AUC"
            continue
        shuffled = methods["auc"]["shuffled"]
        yield f"Finding the wrong {counts}: AUC {with_interval(ours, 'auc')}, with shuffled labels {shuffled:.3f}"
        rivals = methods[~methods["kind"].isin(["ours", "control"])]
        for suffix in ("", "_within_writer"):
            if not pd.isna(ours.get(f"auc{suffix}")):
                best = str(rivals[f"auc{suffix}"].idxmax())
                opening = f"within a writer {ours[f'auc{suffix}']:.3f}; " if suffix else ""
                lead = with_interval(rivals.loc[best], f"lead{suffix}", "+")
                yield f"  {opening}less the best rival's ({best}, {rivals[f'auc{suffix}'][best]:.3f}): {lead}"


def experiment_findings(cell: Tables) -> Iterator[str]:
    """Yield for each experiment or hook the finding that it states, and its strongest gap between the pathways."""
    for condition in cell["conditions"].to_dict("records"):
        sentences = []
        if isinstance(condition.get("finding"), str):
            sentences.append(condition["finding"])
        gaps = cell["gaps"]
        if len(gaps):  # an empty table may have no columns
            gaps = gaps[gaps["experiment"] == condition["experiment"]]
        if len(gaps):
            sentences.append(_about_gaps(gaps))
        first, *further = sentences or ["see its figure"]
        yield f"{condition['experiment']}: {first}"
        for sentence in further:
            yield f"  {sentence}"


def _about_gaps(gaps: pd.DataFrame) -> str:
    """Describe the gap with the lowest p-value among those of one experiment."""
    if gaps["p_value"].isna().all():
        return "the gap between the pathways is not testable (groups of under 20)"
    best = gaps.sort_values("p_value", kind="stable").iloc[0]
    # A measure's first row at a layer holds its raw gap, and the adjusted gaps follow.
    same_measure = gaps[(gaps["measure"] == best["measure"]) & (gaps["layer"] == best["layer"])]
    raw = same_measure["gap"].iloc[0]
    interval = "" if pd.isna(best["low"]) else f" [{best['low']:+.3g}, {best['high']:+.3g}]"
    return (
        f"strongest gap between the pathways, layer {best['layer']}: {best['measure']} {raw:+.3g} raw, "
        f"{best['gap']:+.3g}{interval} adjusted among {best['among']} (corrected p = {best['p_value']:.3f})"
    )
