"""`anchor-lens score`: a saved detector on new questions."""

from pathlib import Path
from typing import Annotated, Any

import typer

import anchor_lens as al
from anchor_lens.cli import flags
from anchor_lens.errors import AnchorLensError
from anchor_lens.paths import is_path


@flags.derived(
    *("columns", "encoding", "question_extractor", "answer_extractor"),
    *("device", "device_map", "offload_folder", "trust_remote_code"),
)
def score(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run with a detector, or a detector.")],
    question: Annotated[list[str] | None, flags.data_flag("A question to answer. Repeatable.", "TEXT")] = None,
    subject: Annotated[list[str] | None, flags.data_flag("For each question, what it asks about.", "TEXT")] = None,
    data: Annotated[str | None, flags.data_flag("A file of questions, perhaps with replies to score.", "FILE")] = None,
    limit: Annotated[int | None, flags.data_flag("A seeded sample of this many.", "N", "all")] = None,
    trained_on: Annotated[str | None, flags.analysis_flag("Which of a run's detectors.", "DATASET")] = None,
    error_rate: Annotated[
        float | None, flags.analysis_flag("How rarely what is accepted may be wrong.", "SHARE")
    ] = None,
    model: Annotated[str | None, flags.model_flag("Which of a run's models, or where its model is now.")] = None,
    out: Annotated[Path | None, flags.work_flag("Write a .csv, .jsonl, .parquet or .html file.", "FILE")] = None,
    **options: Any,
) -> None:
    """Answer new questions, each with the probability that its answer is right, and its pathway.

    A detector of wrong parts prints each reply with its doubtful words in brackets. It writes a row for each token, or
    a page.
    """
    # This comes before the imports, while `locals()` holds only the flags.
    given = flags.arguments(locals())
    from anchor_lens.results.exports import write_table
    from anchor_lens.runs.request import Request

    out = given.get("out")
    if out and out.suffix not in (".csv", ".jsonl", ".parquet", ".html"):
        raise AnchorLensError(f"--out must end in .csv, .jsonl, .parquet or .html, unlike {out}.")
    if out and out.resolve() == Path(data or "").expanduser().resolve():
        raise AnchorLensError("--out would overwrite the questions; choose another file.")

    questions = _questions(given)
    detector = _choose_detector(given["folder"], model, trained_on)
    if error_rate is not None:
        detector.threshold(error_rate)  # a bad rate should not wait for the model
    if out and out.suffix == ".html" and isinstance(detector, al.Detector):
        raise AnchorLensError("Only a detector of wrong parts writes a page; end --out in .csv, .jsonl or .parquet.")

    origin = detector._origin
    request = Request(given | {"dtype": origin.dtype})
    if origin.is_local and model is None and not _name_locates_model(given["folder"], origin.model):
        raise AnchorLensError(
            f"This detector was fitted on a local model, {origin.model}, whose path it does not store; "
            "give the model's folder with --model."
        )
    revision = origin.revision if model in (None, origin.model) else None
    lens = al.Lens.load(model or origin.model, revision=revision, **vars(request.loading()))

    if isinstance(detector, al.TokenDetector):
        _mark_doubtful_parts(detector, lens, questions, error_rate, out)
        return
    table = detector.score(lens, questions, error_rate=error_rate, extractors=request.recipe().extractors())
    if out:
        write_table(table, out)
        flags.say(f"Scored {table['probability'].count()} of {len(table)} questions: {out}")
    else:
        with_none_for_missing = table.astype(object).where(table.notna(), None)
        flags.say("\n\n".join(_describe(row) for row in with_none_for_missing.to_dict("records")))


def _mark_doubtful_parts(
    detector: "al.TokenDetector",
    lens: "al.Lens",
    questions: "list[al.Question]",
    error_rate: float | None,
    out: Path | None,
) -> None:
    from anchor_lens.detection.highlighting import CLOSES_DOUBT, OPENS_DOUBT, Highlighted
    from anchor_lens.results.exports import write_table

    threshold = detector.threshold(error_rate)
    if out and out.suffix != ".html":
        table = detector.score(lens, questions)
        write_table(table.assign(doubtful=table["probability"] < threshold), out)
        flags.say(f"Scored {len(table):,} tokens, in {table['id'].nunique()} of {len(questions)} replies: {out}")
        return
    texts = detector._scored_texts(lens, detector._replies(lens, questions, None))
    if out:
        Highlighted.of(texts, threshold).save(out)
        flags.say(f"Scored {len(texts)} of {len(questions)} replies: {out}")
        return
    blocks = [f"Q: {scored.question}\nA: {scored.marked(threshold)}" for scored in texts]
    key = f"Words in {OPENS_DOUBT} {CLOSES_DOUBT} are right with a probability below {threshold:.2f}."
    flags.say("\n\n".join([*blocks, key]))


def _questions(given: dict[str, Any]) -> "list[al.Question]":
    """Return the questions of `--question` or `--data`, and print what was left out of a file."""
    from anchor_lens.detection.scoring_inputs import questions_to_score

    texts = given.get("question", [])
    if bool(texts) == ("data" in given):
        raise AnchorLensError("Give either --question TEXT or --data FILE.")
    subjects = given.get("subject") or [None] * len(texts)
    if len(subjects) != len(texts):
        raise AnchorLensError("Give --subject once for each --question, or never.")
    if texts:
        return [al.Question(text, subject=subject) for text, subject in zip(texts, subjects, strict=True)]

    questions = questions_to_score(given["data"], given.get("columns"), given.get("encoding"))
    if "limit" in given:
        questions = questions.sample(given["limit"])
    for reason, count in questions.dropped.items():
        flags.say(f"Left out: {count} ({reason})")
    for note in questions.notes:
        flags.say(note)
    return list(questions)


def _choose_detector(folder: Path, model: str | None, dataset: str | None) -> "al.Detector | al.TokenDetector":
    """Return the one detector in `folder` that fits `--model` and `--trained-on`.

    A `model` that no detector was fitted on narrows nothing, since it may be a copy of the model under another name.
    """
    from anchor_lens.detection.origin import detector_folders
    from anchor_lens.detection.token_detector import load_either

    folders = {load_either(path): path for path in detector_folders(folder)}
    detectors = list(folders)
    spellings = [model]
    if model:
        spellings.append(str(Path(model).expanduser().resolve()))
    of_model = [detector for detector in detectors if detector.model in spellings]
    matching = [detector for detector in of_model or detectors if dataset in (None, detector.dataset)]
    if len(matching) == 2 and type(matching[0]) is not type(matching[1]):
        paths = " or ".join(str(folders[detector]) for detector in matching)
        raise AnchorLensError(f"{folder} has a detector of each kind; give {paths} in its place.")
    if len(matching) != 1:
        choices = "; ".join(f"{detector.model} on {detector.dataset}" for detector in detectors)
        raise AnchorLensError(f"Choose one detector with --model and --trained-on; {folder} has {choices}.")
    return matching[0]


def _name_locates_model(folder: Path, model: str) -> bool:
    """Return whether the name that the detector in `folder` has for its local model is that model's path.

    Within a run it is. A detector that was saved alone has a short name, which could be that of another folder, or of
    a model on the hub.
    """
    if is_path(model):
        return True
    # `folder` is either the run itself, or a detector's folder two levels below the run.
    grandparent = folder.resolve().parents[1:2]
    return any((place / "run.json").exists() for place in (folder, *grandparent))


def _describe(row: dict[Any, Any]) -> str:
    answer_label = "A (supplied)" if row["reply"] == "supplied" else "A"
    lines = [f"Q: {row['question']}", f"{answer_label}: {row['answer'] or ''}"]
    if row["probability"] is None:
        lines.append(f"Not scored: {row['reason']}")
    else:
        lines += [f"Probability that it is right: {row['probability']:.3f}", f"Pathway: {row['pathway']}"]
    if "abstain" in row:
        decision = "abstain" if row["abstain"] else "accept"
        lines.append(f"Decision: {decision}")
    return "\n".join(lines)
