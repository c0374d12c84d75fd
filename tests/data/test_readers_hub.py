"""The real `datasets` code, offline, on folders that stand where the hub's repositories would."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import huggingface_hub
import pandas as pd
import pytest

from anchor_lens.data.questions import Question
from anchor_lens.data.readers import load_questions
from anchor_lens.errors import AnchorLensError

WHO = {"question": "Who?", "answer": "Ada"}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def publish(repository, config, **splits):
    folder = Path(repository)
    folder.mkdir(parents=True)
    for split, rows in splits.items():
        pd.DataFrame(rows).to_parquet(folder / f"{split}.parquet")
    files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
    card = {"configs": [{"config_name": config, "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")


def test_popqa_keeps_answers_that_pandas_would_take_for_gaps_or_numbers():
    folder = Path("akariasai/PopQA")
    folder.mkdir(parents=True)
    row = {"id": "007", "subj": "None", "prop": "author", "obj": "NA", "s_pop": 12}
    row |= {"question": "Who is the author of None?", "possible_answers": '["NA", "Al"]'}
    pd.DataFrame([row]).to_csv(folder / "test.tsv", sep="\t", index=False)
    questions = load_questions("popqa")
    assert questions.name == "popqa"
    assert questions.rows == (
        Question(row["question"], ["NA", "Al"], id="007", subject="None", relation="author", popularity=12.0),
    )


def test_triviaqa_is_deduplicated_and_its_test_split_refused():
    row = {"question": '"Who sang ""Ode""?"', "question_id": "tc_1"}
    answered = {**row, "answer": {"aliases": ["Al", "Ada"], "normalized_value": "ada", "value": "Ada"}}
    withheld = {**row, "answer": {"aliases": ["<unk>"], "normalized_value": "<unk>", "value": "<unk>"}}
    publish("mandarjoshi/trivia_qa", "rc.nocontext", validation=[answered] * 2, test=[withheld])
    questions = load_questions("triviaqa")
    assert questions.rows == (Question('Who sang "Ode"?', ["Ada", "Al"], id="tc_1"),)
    assert questions.dropped == {"duplicate": 1}
    with pytest.raises(AnchorLensError, match="no gold answers"):
        load_questions("triviaqa", split="test")


def test_popqa_loads_offline_once_it_is_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    cached = tmp_path / "hub/datasets--akariasai--PopQA"

    def download(*_, **__):
        (cached / "snapshots" / ("a" * 40)).mkdir(parents=True)
        (cached / "snapshots" / ("a" * 40) / "test.tsv").write_text("question\tanswer\nWho?\tNA\n")
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text("a" * 40)
        return cached / "snapshots" / ("a" * 40)

    with pytest.raises(AnchorLensError, match="could not be fetched"):
        load_questions("popqa")
    with monkeypatch.context() as online:
        build = datasets.load_dataset_builder
        on_hub = {"akariasai/PopQA": SimpleNamespace(name="csv")}
        online.setattr(datasets, "load_dataset_builder", lambda name, *a, **k: on_hub.get(name) or build(name, *a, **k))
        online.setattr(huggingface_hub, "snapshot_download", download)
        assert load_questions("popqa").rows == (Question("Who?", "NA"),)
    assert load_questions("popqa").rows == (Question("Who?", "NA"),)


def test_hotpotqa_has_its_passage():
    context = {"title": ["Io"], "sentences": [["A moon."]]}
    publish("hotpotqa/hotpot_qa", "distractor", validation=[{**WHO, "id": "5a", "context": context}])
    assert load_questions("hotpotqa").rows == (
        Question("Who?", ["Ada"], id="5a", context="Io: A moon.", closed_book=True),
    )


def test_nq_and_a_split_or_config_that_it_lacks():
    publish("google-research-datasets/nq_open", "nq_open", validation=[{**WHO, "answer": ["Ada", "Al"]}])
    assert load_questions("nq").rows == (Question("Who?", ["Ada", "Al"]),)
    with pytest.raises(AnchorLensError, match=r"dev.*validation"):
        load_questions("nq", split="dev")
    with pytest.raises(AnchorLensError, match=r"closed.*nq_open"):
        load_questions("nq", config="closed")


def test_one_of_several_splits_must_be_chosen():
    publish("quiz", "default", train=[WHO], test=[{**WHO, "answer": "Al"}])
    assert load_questions("quiz", split="test")[0].gold == ("Al",)
    with pytest.raises(AnchorLensError, match="splits train, test; choose with `split=`"):
        load_questions("quiz")


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "question,answer\nWhere?,Łódź\n"), ("a.jsonl", '{"question": "Where?", "answer": "Łódź"}')],
)
def test_a_folders_encoding_is_named_like_a_files(name, text):
    Path("quiz").mkdir()
    Path("quiz", name).write_bytes(text.encode("cp1250"))
    with pytest.raises(AnchorLensError, match=r"not in UTF-8; .* `encoding="):
        load_questions("quiz")
    assert load_questions("quiz", encoding="cp1250")[0].gold == ("Łódź",)


def test_any_hub_id_is_fetched_with_its_options(monkeypatch):
    publish("copy", "en", dev=[WHO])
    calls = []
    for name in ("load_dataset_builder", "load_dataset"):

        def redirect(repository, config, revision, real=getattr(datasets, name), **options):  # noqa: B008
            calls.append((repository, config, revision))
            return real("copy", config, **options)

        monkeypatch.setattr(datasets, name, redirect)
    questions = load_questions("someone/quiz", config="en", split="dev", revision="v2")
    assert (questions.name, questions[0].gold) == ("quiz", ("Ada",))
    assert set(calls) == {("someone/quiz", "en", "v2")}


def test_datasets_in_memory_and_saved_to_disk():
    dataset = datasets.Dataset.from_list([WHO])
    splits = datasets.DatasetDict(dev=dataset)
    splits.save_to_disk("saved")
    for source in (dataset, dataset.with_format("pandas"), "saved"):
        assert load_questions(source).rows == (Question("Who?", ["Ada"]),)
    with pytest.raises(AnchorLensError, match="splits dev; pass one"):
        load_questions(splits)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("popqa", r"akariasai/PopQA could not be fetched .* such as questions\.jsonl"),
        ("someone/quiz", "someone/quiz could not be fetched"),
        ("someone/quiz.jsonl", "There is no file someone/quiz.jsonl"),
        ("here/quiz", "There is no file here/quiz"),
        (Path("popqa"), "There is no file popqa"),
        ("popqaa", "not a file, a hub id .* geography, geography-lists, geography-passages, popqa"),
        ("", "not a file"),
    ],
)
def test_a_source_that_is_not_there(source, cause):
    Path("here").mkdir()
    with pytest.raises(AnchorLensError, match=cause):
        load_questions(source)


def test_reading_a_text_file_imports_no_heavy_library():
    program = (
        "import sys; from anchor_lens.data.readers import load_questions; load_questions('geography');"
        "print({'datasets', 'pandas', 'pyarrow', 'openpyxl', 'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
