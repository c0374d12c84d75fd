"""A source with too many rows is refused before they are parsed, and one at the limit is not."""

import json

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.data.readers import row_limit, table_reader

WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "list.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "columns.json": lambda frame, path: frame.to_json(path),
    "index.json": lambda frame, path: frame.to_json(path, orient="index"),
    "wrapped.json": lambda frame, path: path.write_text(json.dumps({"data": frame.to_dict("records")})),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_rows_are_counted_first(name, tmp_path, monkeypatch):
    monkeypatch.setattr(row_limit, "MAX_ROWS", 60)
    frame = pd.DataFrame({"question": [f'Is "{n}, [{{\\"\non two lines\\' for n in range(61)], "answer": "a, b"})
    WRITERS[name](frame[:60], tmp_path / name)
    assert len(al.load_questions(tmp_path / name)) == 60

    WRITERS[name](frame, tmp_path / name)
    for parser in ("_named_rows", "_json_documents", "_sheet_lines"):
        monkeypatch.setattr(table_reader.TableReader, parser, lambda *_: pytest.fail("The rows were parsed."))
    with pytest.raises(al.AnchorLensError, match="over the limit of 60 rows"):
        al.load_questions(tmp_path / name)
