"""Tell what kind of source the user has named, and read it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from anchor_lens.data.questions import Questions
from anchor_lens.data.readers.assemble import assemble
from anchor_lens.data.readers.columns import check_fields
from anchor_lens.data.readers.files import FILE_SUFFIXES, read_file, stem
from anchor_lens.data.readers.hub import BENCHMARKS, read_hub
from anchor_lens.data.readers.memory import read_objects
from anchor_lens.errors import AnchorLensError

BUILT_IN = {"geography": Path(__file__).parents[1] / "builtin" / "geography.jsonl"}
HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}")


def load_questions(
    source: object,
    *,
    limit: int | None = None,
    seed: int = 0,
    most_popular: float | None = None,
    columns: Mapping[str, str] | None = None,
    split: str | None = None,
    revision: str | None = None,
    config: str | None = None,
    name: str | None = None,
) -> Questions:
    """Read a set of questions with their gold answers.

    Args:
        source: `geography`, `popqa`, `triviaqa`, `hotpotqa`, `nq`, a hub id, a path, a `datasets.Dataset`,
            a DataFrame, or an iterable of dicts or `Question`s.
        limit: Keep a sample of this many, drawn with `seed`.
        most_popular: Before sampling, keep this share with the best-known subjects.
        columns: The source's column for a field, such as `{"gold": "labels.text"}`. "" turns a field off,
            and `{"gold": ""}` reads questions that have no answers, for a detector to score.
        split: A hub dataset's split, or a workbook's sheet.
        revision: A hub dataset's branch, tag or commit.
        config: A hub dataset's configuration.
        name: What results call the set; by default its short name or the file's stem.

    Raises:
        AnchorLensError: If the source cannot be read, is ambiguous, or has no gold answers.
    """
    chosen = columns or {}
    check_fields(chosen)
    if isinstance(source, str | os.PathLike):
        questions = _load_named(source, chosen, split, revision, config)
    else:
        _refuse_options("data in memory", split=split, revision=revision, config=config)
        questions = assemble(read_objects(source, "the data"), chosen, "the data", "questions")
        if isinstance(source, Questions):
            notes = tuple(dict.fromkeys(source.notes + questions.notes))
            questions = replace(questions, name=source.name, notes=notes)
    if name:
        questions = replace(questions, name=name)
    if most_popular is not None:
        questions = questions.most_popular(most_popular)
    return questions if limit is None else questions.sample(limit, seed)


def _load_named(
    source: str | os.PathLike[str],
    chosen: Mapping[str, str],
    split: str | None,
    revision: str | None,
    config: str | None,
) -> Questions:
    if isinstance(source, str) and source.lower() in BENCHMARKS:
        return assemble(read_hub(source, split, revision, config), chosen, source, source.lower())
    if isinstance(source, str) and is_hub_id(source):
        return assemble(read_hub(source, split, revision, config), chosen, source, source.split("/")[1])
    path = _path_of(source)
    if path.is_dir():
        _refuse_options(f"the folder {path}", revision=revision)
        folder = path.resolve()
        return assemble(read_hub(str(folder), split, None, config), chosen, str(path), folder.name)
    _refuse_options(str(source), revision=revision, config=config)
    return assemble(read_file(path, chosen, split), chosen, path.name, stem(path))


def is_hub_id(source: str) -> bool:
    """Whether it is owner/name, and not a file's name or a path into a folder that is here."""
    path = Path(source)
    return bool(HUB_ID.fullmatch(source)) and path.suffix.lower() not in FILE_SUFFIXES and not path.parent.is_dir()


def _path_of(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]
    if isinstance(source, str) and "://" in source:
        raise AnchorLensError(f"{source} is a URL; pass a hub id such as owner/name, or a downloaded file.")
    try:
        path = Path(source).expanduser()
        exists = source != "" and path.exists()
    except (OSError, RuntimeError):
        raise AnchorLensError(f"{str(source)[:200]!r} is not a path that can be opened.") from None
    if exists:
        return path
    if isinstance(source, str) and re.fullmatch(r"[\w -]*", source):
        raise AnchorLensError(
            f"{source!r} is not a file, a hub id such as owner/name, or one of {', '.join([*BUILT_IN, *BENCHMARKS])}."
        )
    raise AnchorLensError(f"There is no file {source}.")


def _refuse_options(what: str, **options: str | None) -> None:
    for option, value in options.items():
        if value is not None:
            raise AnchorLensError(f"A {option} applies to a hub dataset, not to {what}.")
