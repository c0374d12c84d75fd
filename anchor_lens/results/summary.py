"""The closing summary, in words."""

from collections.abc import Iterator, Mapping
from string import ascii_uppercase
from typing import Any

import pandas as pd

from anchor_lens.display import number_ranges, printable

CLAIMS = {
    "tokens": "1. These tokens matter more than others",
    "truth": "2. The effect concerns truth",
    "groups": "3. The groups differ in more than the probe's verdict",
    "information": "4. The cut removes information about truth",
}
WORTH = {"tokens": 5.0, "truth": 5.0, "groups": 10.0, "information": 0.02}
"""The smallest effect that is worth finding, in the units below. One that is shown to be smaller is called absent."""
_UNITS = {"tokens": "points", "truth": "points", "groups": "points of accuracy", "information": "of AUC"}


Tables = Mapping[str, pd.DataFrame]


def summarise(tables: Tables) -> str:
    blocks = []
    for row, own in by_cell(tables):
        lines = headline(row)
        for claim, title in claims_in(own).items():
            verdict, evidence = judge_claim(claim, own)
            lines += [f"{title}: {verdict}", *([f"   {evidence}"] if evidence else [])]
        lines += [*detection_findings(own["detection"]), *experiment_findings(own)]
        lines += [
            f"Left out of {left['scope']}: {left['count']} ({left['reason']})"
            for left in own["exclusions"].to_dict("records")
        ] or ["No row was left out."]
        lines += [f"Note: {note['note']}" for note in own["notes"].to_dict("records")]
        blocks.append("\n  ".join([f"{row['model']} on {row['dataset']}", *lines]))
    return printable("\n\n".join(blocks))


def by_cell(tables: Tables) -> Iterator[tuple[dict[Any, Any], Tables]]:
    """Each model and dataset's row of the overview, with its part of the tables that findings draw on."""
    rows = tables["overview"].to_dict("records")
    further = dict.fromkeys((row["model"], row["dataset"]) for row in tables["conditions"].to_dict("records"))
    known = {(row["model"], row["dataset"]) for row in rows}
    for row in rows + [
        {"model": model, "dataset": dataset} for model, dataset in further if (model, dataset) not in known
    ]:
        names = ("claims", "curves", "gaps", "detection", "conditions", "exclusions", "notes")
        yield row, {name: _own(tables[name], row) for name in names}


def experiment_findings(own: Tables) -> Iterator[str]:
    """For each experiment or hook its own finding, and the strongest difference between the pathways."""
    for row in own["conditions"].to_dict("records"):
        said = [row["finding"]] if isinstance(row.get("finding"), str) else []
        gaps = own["gaps"][own["gaps"]["experiment"] == row["experiment"]] if len(own["gaps"]) else own["gaps"]
        if len(gaps) and gaps["p_value"].notna().any():
            best = gaps.sort_values("p_value", kind="stable").iloc[0]
            raw = gaps[(gaps["measure"] == best["measure"]) & (gaps["layer"] == best["layer"])]["gap"].iloc[0]
            interval = "" if pd.isna(best["low"]) else f" [{best['low']:+.3g}, {best['high']:+.3g}]"
            said.append(
                f"strongest gap between the pathways, layer {best['layer']}: {best['measure']} {raw:+.3g} raw, "
                f"{best['gap']:+.3g}{interval} adjusted among {best['among']} (corrected p = {best['p_value']:.3f})"
            )
        elif len(gaps):
            said.append("the gap between the pathways is not testable (groups of under 20)")
        yield f"{row['experiment']}: {said[0] if said else 'see its figure'}"
        yield from (f"  {more}" for more in said[1:])


def detection_findings(detection: pd.DataFrame) -> list[str]:
    if detection.empty or (methods := detection.set_index("method"))["auc"].isna().all():
        return []
    ours: Any = methods.loc["combined"]
    rival = str(methods.loc[methods["kind"] == "baseline", "auc"].idxmax())
    return [
        f"Detection AUC: combined {ours['auc']:.3f} [{ours['auc_low']:.3f}, {ours['auc_high']:.3f}], "
        f"{ours['difference']:+.3f} [{ours['difference_low']:+.3f}, {ours['difference_high']:+.3f}] "
        "against the plain probe",
        f"  beside: best baseline ({rival}) {methods['auc'][rival]:.3f}, "
        f"shuffled labels {methods['auc']['shuffled']:.3f}",
    ]


def _own(table: pd.DataFrame, row: dict[Any, Any]) -> pd.DataFrame:
    return table if table.empty else table[(table["model"] == row["model"]) & (table["dataset"] == row["dataset"])]


def headline(row: dict[Any, Any]) -> list[str]:
    lines: list[str] = []
    if "answered" not in row:
        return lines
    if row["answered"]:
        lines.append(f"Accuracy: {row['accuracy']:.1f}% ({row['correct']} of {row['answered']} answers)")
    if not pd.isna(row.get("ungradable")):
        lines.append(f"  {row['ungradable']:.0f} replies could not be graded, and count neither as right nor as wrong")
    if not pd.isna(row.get("labelled_elsewhere")):
        lines.append(
            f"  {row['labelled_elsewhere']:.0f} were labelled elsewhere: their verdicts stand in place of grading"
        )
    lines += _by_position(row)
    coverage = {"right": row["span_coverage_correct"], "wrong": row["span_coverage_incorrect"]}
    shares = [f"{share:.1f}% of {kind} answers" for kind, share in coverage.items() if not pd.isna(share)]
    if shares:
        lines.append(f"Spans found for {' and '.join(shares)}")
    if isinstance(row.get("probe"), str):
        lines.append(f"Probe: {row['probe']}")
    if pd.isna(row.get("auc")):
        return lines if pd.isna(row.get("best_layer")) else [*lines, "Best probe AUC: not given for under 20 answers"]
    lines += [
        f"Best probe AUC: {row['auc']:.3f} [{row['auc_low']:.3f}, {row['auc_high']:.3f}] on {row['analysed']:.0f} "
        f"answers, choosing the layer inside the training folds (most often {row['best_layer']:.0f})",
        f"  beside: question only {row['auc_question_only']:.3f}, token log-probability {row['auc_logprob']:.3f}, "
        f"relation, popularity and length {row['auc_surface']:.3f}, shuffled labels {row['auc_shuffled']:.3f}",
    ]
    if not pd.isna(row["auc_within_relation"]):
        lines.append(f"  within relation: {row['auc_within_relation']:.3f}")
    if not pd.isna(row["idk_rate_correct"]):
        lines.append(
            f"I-don't-know rate: {row['idk_rate_correct']:.0f}% of right answers, {row['idk_rate_incorrect']:.0f}% of "
            f"wrong (phrase probability {row['idk_probability_correct']:.0f}% "
            f"and {row['idk_probability_incorrect']:.0f}%)"
        )
    return lines


def _by_position(row: dict[Any, Any]) -> list[str]:
    letters = [letter for letter in ascii_uppercase if not pd.isna(row.get(f"answered_{letter}"))]
    accuracy = [
        f"{x} {row[f'accuracy_{x}']:.0f}% of {row[f'answered_{x}']:.0f}" for x in letters if row[f"answered_{x}"]
    ]
    chosen = [f"{letter} {row[f'chosen_{letter}']:.0f}" for letter in letters]
    lines = {"by the right option's position": accuracy, "options chosen (a probe can learn a liking for one)": chosen}
    return [f"  {what}: {', '.join(parts)}" for what, parts in lines.items() if parts]


def claims_in(own: Tables) -> dict[str, str]:
    """The titles of those that were tested. Runs of format 1 have three."""
    return {claim: title for claim, title in CLAIMS.items() if claim in set(own["claims"].get("claim", ()))}


def _could_have_found(claim: str, rows: pd.DataFrame) -> str:
    """Tells too few examples from an effect that is absent."""
    needed = rows.get("questions_needed", pd.Series()).dropna()
    if needed.any():
        likeliest = (
            needed.min() if rows["at_most"].isna().all() else rows["questions_needed"].iloc[rows["at_most"].argmax()]
        )
        return f"; too few examples to tell, and about {likeliest:,.0f} questions would settle it"
    if rows.get("at_most", pd.Series()).notna().any():
        return f"; absent, or under {WORTH[claim]:g} {_UNITS[claim]}"
    return ""


def strongest_case(claim: str, tested: pd.DataFrame) -> Any:
    """The one of a claim's tested rows that its verdict quotes."""
    # The groups' gaps are in different units, so only their p-values can be compared.
    strength = -tested["p_value"] if claim == "groups" else tested["effect"] - tested["control"].fillna(0)
    return tested.assign(strength=strength).sort_values(["supported", "strength", "effect"], kind="stable").iloc[-1]


def strongest_gap(gaps: pd.DataFrame, layer: int) -> Any:
    """The row that the claim on the groups quotes for this layer."""
    here = gaps[(gaps["layer"] == layer) & (gaps["experiment"] == "pathways")]
    return here.iloc[here["p_value"].argmin()]


def judge_claim(claim: str, own: Tables) -> tuple[str, str]:
    """The verdict, and the strongest evidence with its control."""
    rows = own["claims"][own["claims"]["claim"] == claim]
    gaps = own["gaps"]
    tested = rows.dropna(subset="p_value")
    supported = rows[rows["supported"]]
    if "beats_chance" in rows and rows["beats_chance"].eq(False).all():
        return "not testable (the probe does not beat chance)", ""
    if tested.empty:
        return f"not testable (groups of under 20){_could_have_found(claim, rows)}", ""
    layers = f"layer{'s' * (len(supported) > 1)} {number_ranges(supported['layer'])}"
    verdict = f"not supported{_could_have_found(claim, rows)}" if supported.empty else f"supported at {layers}"
    if len(tested) < len(rows):
        verdict += f" (testable at {len(tested)} of {len(rows)} layers)"
    best = strongest_case(claim, tested)
    if claim == "information":
        lines = own["curves"][own["curves"]["measure"] == claim].groupby("series")["value"].mean()
        letter = "is always the same" if pd.isna(best["control"]) else f"changes by {-tested['control'].mean():+.3f}"
        p_value = "p < 0.001" if best["p_value"] < 0.001 else f"p = {best['p_value']:.3f}"
        return verdict, (
            f"mean AUC over the layers: {lines['clean']:.3f} clean, {lines['random']:.3f} after a random cut and "
            f"{lines['knockout']:.3f} after the knockout ({p_value}, most at layer {best['layer']}); "
            f"the control, the answer's first letter, {letter}"
        )
    if best["claim"] == "tokens":
        evidence = f"the knockout flips {best['effect']:.1f}%, a random one {best['control']:.1f}%"
    elif best["claim"] == "truth":
        evidence = f"{best['effect']:.1f} points over random, at most {best['control']:.1f} on shuffled labels"
    else:
        gap = strongest_gap(gaps, int(best["layer"]))
        interval = "" if pd.isna(gap["low"]) else f" [{gap['low']:+.2f}, {gap['high']:+.2f}]"
        evidence = (
            f"{gap['measure']} gap {best['control']:+.2f} raw, "
            f"{gap['gap']:+.2f}{interval} adjusted among {gap['among']}"
        )
    return verdict, f"strongest case, layer {best['layer']}: {evidence} (corrected p = {best['p_value']:.3f})"
