"""Files in every format, as people save them, and the ones that must be refused."""

import bz2
import codecs
import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from anchor_lens.data.readers import load_questions, question_sources
from anchor_lens.errors import AnchorLensError

PAIRS = [('Who wrote "Été, enfin"?', "Renée O’Hara"), ("Which agent?", "007"), ("What is left?", "None")]
EXPECTED = [(question, (answer,)) for question, answer in PAIRS]
FRAME = pd.DataFrame(PAIRS, columns=["question", "answer"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
JSONL = FRAME.to_json(orient="records", lines=True, force_ascii=False)


def contents(questions):
    return [(q.text, q.gold) for q in questions]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, data, **options):
        path = tmp_path / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return load_questions(path, **options)

    return write_and_load


FORMATS = {
    "jsonl": JSONL.encode(),
    "json": FRAME.to_json(orient="records", indent=2).encode(),
    "csv": CSV.encode(),
    "tsv": FRAME.to_csv(index=False, sep="\t").encode(),
    "parquet": FRAME.to_parquet(),
    "xlsx": saved(workbook(Quiz=[("question", "answer"), *PAIRS])),
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("gzipped", [False, True])
def test_every_format_gives_the_same_questions(load, suffix, gzipped):
    data = FORMATS[suffix]
    questions = load(f"quiz.{suffix}.gz", gzip.compress(data)) if gzipped else load(f"quiz.{suffix}", data)
    assert contents(questions) == EXPECTED
    assert (questions.name, questions.dropped, questions.notes) == ("quiz", {}, ())


AS_SAVED = {
    "bom.csv": codecs.BOM_UTF8 + CSV.encode(),
    "windows.csv": CSV.replace("\n", "\r\n"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "hint.csv": "sep=|\n" + FRAME.to_csv(index=False, sep="|"),
    "tabs.csv": FORMATS["tsv"],
    "shouting.CSV": CSV.replace("question,answer", " QUESTION , Answer"),
    "blank-rows.csv": "\n" + CSV.replace("\n", "\n,\n\n"),
    "title.csv": "Questions\nA quiz, with answers\n\n" + CSV,
    "indexed.csv": FRAME.to_csv(),
    "blank-lines.jsonl": JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL,
    "wrapped.json": json.dumps({"version": 1, "rows": FRAME.to_dict("records")}),
    "keyed.json": FRAME.to_json(orient="index"),
    "pandas.json": FRAME.to_json(),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "cover.xlsx": saved(workbook(About=[["A quiz"]], Quiz=[["Title"], [], ["Question", "Answer"], *PAIRS])),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it_equals_a_clean_one(load, name):
    assert contents(load(name, AS_SAVED[name])) == EXPECTED


def test_a_skipped_title_is_noted(load):
    note = "The table starts at line 4 of title.csv; what is above it was skipped."
    assert load("title.csv", AS_SAVED["title.csv"]).notes == (note,)


@pytest.mark.parametrize("answer", ["€5", "Łódź", "«Où» ½ × 3°", "Ã©", "東京"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_is_read_whatever_it_resembles(load, encoding, answer):
    assert load("a.csv", f"question;answer\nWhich?;{answer}".encode(encoding))[0].gold == (answer,)


@pytest.mark.parametrize(
    ("encoding", "line"), [("cp1250", 3), ("iso-8859-2", 3), ("utf-16", 1), ("utf-16-be", 3), ("utf-32", 1)]
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_other_encoding_is_refused_until_it_is_named(load, encoding, line, end):
    data = end.join(["question;answer", "Why?;So", "Which?;Łódź"]).encode(encoding)
    place = r"\d" if encoding == "utf-16-be" else line
    with pytest.raises(AnchorLensError, match=rf"line {place} of a.csv, the text is not in UTF-8; .* `encoding="):
        load("a.csv", data)
    assert load("a.csv", data, encoding=encoding)[1].gold == ("Łódź",)


def test_unmarked_utf16_is_told_about_the_encoding(load):
    data = "question,answer\nWho?,Ada\n".encode("utf-16-le")
    with pytest.raises(AnchorLensError, match=r"line 1 of a.csv .* null byte.* `encoding='utf-16-le'`"):
        load("a.csv", data)
    assert load("a.csv", data, encoding="utf-16-le")[0].gold == ("Ada",)


def test_another_encoding_can_be_named(load):
    data = "question,answer\nGdzie leży Łódź?,W Polsce\n".encode("cp1250")
    questions = load("a.csv", data, encoding="cp1250")
    assert (contents(questions), questions.notes) == ([("Gdzie leży Łódź?", ("W Polsce",))], ())
    with pytest.raises(AnchorLensError, match=r"line 2 .* not in utf-8"):
        load("a.csv", data, encoding="utf-8")
    with pytest.raises(AnchorLensError, match="no text encoding 'polish'"):
        load("a.csv", data, encoding="polish")
    assert load_questions("geography", encoding="cp1250") == load_questions("geography")


def test_joined_files_lose_their_repeated_header(load):
    questions = load("joined.csv", CSV + "\ufeffquestion,answer\nWhy?,Because\n")
    assert contents(questions) == [*EXPECTED, ("Why?", ("Because",))]
    assert questions.dropped == {"repeated header": 1}


def test_tsv_without_quoting_keeps_its_quotes(load):
    questions = load("raw.tsv", 'question\tanswer\n"Ode" is by whom?\tAda\n')
    assert contents(questions) == [('"Ode" is by whom?', ("Ada",))]
    assert questions.notes == ("raw.tsv does not follow CSV's quoting, so quotes are text.",)


def test_a_file_with_no_header_is_read_by_its_lists_or_by_position(load):
    assert contents(load("a.tsv", "Who, then?\t['Ada', 'Al']\n")) == [("Who, then?", ("Ada", "Al"))]
    by_position = load("b.csv", "7,Ada,Who?\n", columns={"question": "3", "gold": "2"})
    assert contents(by_position) == [("Who?", ("Ada",))]


def test_json_numbers_stay_as_written(load):
    assert load("a.jsonl", '{"question": "Which?", "answer": [3.10, 12]}')[0].gold == ("3.10", "12")


def test_sheet_cells_are_read_as_they_are_shown(load):
    values = [7, 0.5, 1972, datetime.datetime(1972, 12, 14)]
    book = workbook(Quiz=[("question", "answer"), *((f"Q{n}?", value) for n, value in enumerate(values))])
    book["Quiz"]["B2"].number_format, book["Quiz"]["B3"].number_format = "000", "0%"
    questions = load("a.xlsx", saved(book))
    assert [q.gold[0] for q in questions] == ["007", "50%", "1972", "1972-12-14"]
    assert "read as YYYY-MM-DD" in questions.notes[0]


def test_one_of_several_sheets_must_be_chosen(load):
    header = ("question", "answer")
    data = saved(workbook(Dev=[header, PAIRS[0]], Test=[header, PAIRS[1]]))
    assert contents(load("a.xlsx", data, split="Test")) == [EXPECTED[1]]
    with pytest.raises(AnchorLensError, match=r"several sheets \(Dev, Test\).* `split='Dev'`"):
        load("a.xlsx", data)


REFUSED = {
    "empty.csv": ("", "has no rows"),
    "header.csv": ("question,answer\n", "has no rows"),
    "unanswered.csv": ("question,topic\nWho?,art\n", r"no column of gold answers \(from line 2"),
    "unnamed.csv": ("Who?,Ada\nWhat?,Tea\n", "named at line 1 .* by number"),
    "comma.csv": ("question,answer\nWho?,Ada\nWhere?,Paris, Texas\n", "line 3 .* 3 cells for 2 columns"),
    "quote.csv": ('question,answer\n"Who?,Ada\nWhat?,Tea\n', "line 2 .* not closed"),
    "twice.csv": ("question,answer,Answer\nWho?,Ada,Al\n", "line 2 .* more than once"),
    "list.csv": ("question,answer\nWho?,Ada\nWhat?,['Tea'\n", "line 3 .* starts like a list"),
    "broken.jsonl": (JSONL + '{"question": oops}\n', "line 4 .* not valid"),
    "scalar.jsonl": (JSONL + "12\n", "line 4 .* an object"),
    "twice.jsonl": ('{"question": "Who?", "answer": "Ada", "answer": "Al"}', "two values for 'answer'"),
    "splits.json": (
        json.dumps(dict.fromkeys("ab", FRAME.to_dict("records"))),
        r"several lists of rows \(a, b",
    ),
    "mixed.csv": (CSV.encode() + "Où?,Ici\n".encode("cp1252"), "line 5 .* save it as UTF-8"),
    "cyrillic.csv": ("question,answer\nСтолица?,Москва\n".encode("cp1251"), "line 2 .* UTF-8"),
    "frame.pkl": (b"\x80\x04\x95", "a pickle"),
    "pointer.jsonl": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], "incomplete gzip"),
    "cut.parquet": (FORMATS["parquet"][:-9], "not a readable Parquet"),
    "cut.xlsx": (FORMATS["xlsx"][:-99], "not a readable xlsx"),
    "deep.json": ("[" * 100_000, "nested beyond the limit"),
    "deep.jsonl": ('{"question": "Who?", "answer": ' + "[" * 60 + "]" * 60 + "}", "line 1 .* 50 levels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, name):
    data, cause = REFUSED[name]
    with pytest.raises(AnchorLensError, match=cause) as refusal:
        load(name, data)
    assert name in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "frame"), [("a.csv", "question,answer\nWho?,{}"), ("a.jsonl", '\n{{"question": "{}"}}')]
)
def test_an_enormous_row_is_refused(load, name, frame):
    with pytest.raises(AnchorLensError, match=r"line 2 .* 10,000,000 characters"):
        load(name, frame.format("x" * (question_sources.MAX_ROW_CHARACTERS + 1)))


def test_a_long_passage_is_within_the_limit(load):
    assert load("a.csv", "question,answer,context\nWho?,Ada," + "x" * 500_000)[0].context == "x" * 500_000


def test_files_that_unpack_enormously_are_refused(load):
    megabyte = b" " * 2**20
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as parts:
        parts.writestr("xl/workbook.xml", megabyte * 40)
    repeated = pd.DataFrame({"question": [megabyte.decode()] * 40}).to_parquet()
    bombs = {"a.gz": gzip.compress(megabyte) * 100, "a.xlsx": archive.getvalue(), "a.parquet": repeated}
    for name, data in bombs.items():
        with pytest.raises(AnchorLensError, match="200 times its size"):
            load(name, data)


@pytest.mark.parametrize("level", [1, 9])
def test_a_bzip2_file_is_named_as_such(tmp_path, level):
    (tmp_path / "q.csv").write_bytes(bz2.compress(b"question,answer\nWho?,x\n", level))
    with pytest.raises(AnchorLensError, match="compressed with bzip2"):
        load_questions(tmp_path / "q.csv")


def test_a_row_with_an_empty_option_costs_only_itself():
    rows = [
        {"question": "Who?", "answer": "x", "choices": ["x", "y"]},
        {"question": "Why?", "answer": ["v", "x"], "choices": ["x", "", "z"]},
    ]
    questions = load_questions(rows)
    assert ([question.text for question in questions], dict(questions.dropped)) == (["Who?"], {"an empty option": 1})
