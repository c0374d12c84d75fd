"""`anchor-lens score`: a saved detector on new questions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.analyses.detecting.detector import Detector, detector_folders, questions_to_score
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.results.exporting import write_csv
from anchor_lens.runs.options import Options, parse_columns


def score(flags: Mapping[str, Any]) -> Iterator[str]:
    """Yields the lines to print."""
    given = Options(flags)
    if given.get("out") and given["out"].suffix not in (".csv", ".jsonl", ".parquet"):
        raise AnchorLensError(f"--out must end in .csv, .jsonl or .parquet, unlike {given['out']}.")
    if given.get("out") and given["out"].resolve() == Path(given.get("data", "")).resolve():
        raise AnchorLensError("--out would overwrite the questions; choose another file.")
    questions, notes = _questions(given)
    yield from notes
    detector = _choose(given["folder"], given.get("model"), given.get("trained_on"))
    origin, error_rate = detector._origin, given.get("error_rate")
    if error_rate is not None:
        detector.threshold(error_rate)  # a bad rate should not wait for the model
    name, loading = given.get("model", origin.model), replace(given.loading(), dtype=origin.dtype)
    lens = Lens.load(name, revision=origin.revision if name == origin.model else None, **vars(loading))
    table = detector.score(lens, questions, error_rate=error_rate, extractors=given.recipe().extractors())
    if out := given.get("out"):
        _write(table, out)
        yield f"Scored {table['probability'].count()} of {len(table)} questions: {out}"
    else:
        yield "\n\n".join(map(_describe, table.to_dict("records")))


def _questions(given: Options) -> tuple[list[Question], list[str]]:
    texts = given.get("question", [])
    if bool(texts) == ("data" in given):
        raise AnchorLensError("Give either --question TEXT or --data FILE.")
    subjects = given.get("subject") or [None] * len(texts)
    if len(subjects) != len(texts):
        raise AnchorLensError("Give --subject once for each --question, or never.")
    if texts:
        return [Question(text, subject=subject) for text, subject in zip(texts, subjects, strict=True)], []
    found = questions_to_score(given["data"], parse_columns(given.get("column", [])))
    found = found.sample(given["limit"]) if "limit" in given else found
    return list(found), [*(f"Left out: {count} ({why})" for why, count in found.dropped.items()), *found.notes]


def _choose(folder: Path, model: str | None, dataset: str | None) -> Detector:
    """A model's name narrows the choice. Any other name or folder is tried as a copy of the model."""
    found = [Detector.load(path) for path in detector_folders(folder)]
    narrowed = [d for d in [d for d in found if d.model == model] or found if dataset in (None, d.dataset)]
    if len(narrowed) != 1:
        held = "; ".join(f"{detector.model} on {detector.dataset}" for detector in found)
        raise AnchorLensError(f"Choose one detector with --model and --trained-on; {folder} has {held}.")
    return narrowed[0]


def _describe(row: dict[Any, Any]) -> str:
    lines = [f"Q: {row['question']}", f"A: {'' if pd.isna(row['answer']) else row['answer']}"]
    if pd.isna(row["probability"]):
        lines.append(f"Not scored: {row['reason']}")
    else:
        lines += [f"Probability that it is right: {row['probability']:.3f}", f"Pathway: {row['pathway']}"]
    return "\n".join(lines + ([f"Decision: {'abstain' if row['abstain'] else 'accept'}"] if "abstain" in row else []))


def _write(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        write_csv(table, path)
    elif path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True, force_ascii=False)
    else:
        table.to_parquet(path, index=False)
