"""Files of long replies whose wrong parts are marked."""

import json
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.data.wrong_spans import moved_to

CASES = Path(__file__).parents[1] / "cases" / "labelled"
EXPECTED = json.loads((CASES / "expected.json").read_text())
REPLY = "Tarn is in Velmora. It was founded in 1802 by Zoë."


def marked(question):
    return [question.prediction[start:end] for start, end in question.wrong_spans]


def load(tmp_path, *rows, name="replies.jsonl"):
    (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return al.load_questions(tmp_path / name)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_layout_loads_with_no_options(name):
    questions = al.load_questions(CASES / name)
    assert len(questions) == len(EXPECTED[name])
    for question, expected in zip(questions, EXPECTED[name], strict=True):
        fields = vars(question) | {"wrong_spans": [list(span) for span in question.wrong_spans]}
        assert {name: fields[name] for name in expected} == expected
        assert question.gold == ()


@pytest.mark.parametrize(
    "row",
    [
        {
            "prompt": "Describe Tarn.",
            "answer": REPLY,
            "labels": [{"start": 38, "end": 42, "label": "Evident Conflict"}],
        },
        {"question": "Describe Tarn.", "response": REPLY, "wrong_spans": [38, 42]},
        {"question": "Describe Tarn.", "answer": REPLY, "Wrong Spans": "[(38, 42)]"},
        {"question": "Describe Tarn.", "prediction": REPLY, "wrong_spans": "[[38, 42]]"},
        {"question": "Describe Tarn.", "prediction": REPLY, "wrong_spans": [[38.0, 42.0]]},
        {"question": "Describe Tarn.", "prediction": REPLY, "wrong_spans": [{"span": "1802", "label": 1.0}]},
        {"question": "Describe Tarn.", "prediction": REPLY, "wrong_spans": 1802},
        {"question": "Describe Tarn.", "prediction": f" \n😀 {REPLY}\n", "wrong_spans": [[42, 46]]},
        {
            "model_input": "Describe Tarn.",
            "model_output_text": f" {REPLY}",
            "soft_labels": [{"start": 1, "end": 5, "prob": 0.5}, {"start": 39, "end": 43, "prob": 0.7}],
        },
        {
            "conversation": [{"role": "user", "content": "Describe Tarn."}, {"role": "assistant", "content": REPLY}],
            "annotations": [
                {"span": "Velmora", "label": "Supported", "index": 11},
                {"span": "Zoë", "label": None, "index": 46},
                {"span": "1802", "label": "Not Supported", "index": None},
            ],
        },
    ],
)
def test_other_ways_to_mark_the_same_words(row, tmp_path):
    (question,) = load(tmp_path, row)
    assert (question.text, question.gold, marked(question)) == ("Describe Tarn.", (), ["1802"])
    for suffix in ("csv", "parquet"):
        getattr(pd.DataFrame([row]), f"to_{suffix}")(tmp_path / f"table.{suffix}", index=False)
        assert marked(al.load_questions(tmp_path / f"table.{suffix}")[0]) == ["1802"]
    assert al.load_questions([question])[0] == question


def test_ragtruths_summaries_and_records_have_their_instruction_as_the_question(tmp_path):
    sources = [
        {"task_type": "Summary", "source_info": "Tarn is old.", "prompt": "Summarize this:\nTarn is old.\n\noutput:"},
        {"task_type": "Data2txt", "source_info": {"stars": 3.0}, "prompt": "Describe it:\n{'stars': 3.0}\nOverview:"},
    ]
    lines = [json.dumps(source | {"source_id": str(number)}) for number, source in enumerate(sources)]
    (tmp_path / "source_info.jsonl").write_text("\n".join(lines))
    replies = [{"source_id": number, "labels": [], "response": "Old."} for number in "01"]
    questions = load(tmp_path, *replies, name="response.jsonl")
    assert [(q.text, q.context) for q in questions] == [
        ("Summarize this:", "Tarn is old."),
        ("Describe it:", "{'stars': 3.0}"),
    ]
    with pytest.raises(al.AnchorLensError, match=r"line 1 of response.jsonl.*'9' is not in source_info"):
        load(tmp_path, replies[0] | {"source_id": "9"}, name="response.jsonl")


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[38, 420]], "not within the reply's 50 characters"),
        ([[-1, 4]], "not within"),
        ([[42, 38]], "not within"),
        ([[38, 38]], "holds no character"),
        (["1803"], "'1803', which is not in the reply"),
        (["in"], "occurs 2 times"),
        ([[1, 2, 3]], "a list of 3 values"),
        ([[1.5, 3]], "number of a character"),
        ([{"start": 37, "end": 41, "text": "1802"}], "not bytes or tokens"),
    ],
)
def test_a_bad_span_gets_a_message_that_names_its_row(spans, message, tmp_path):
    good = {"question": "Where is Tarn?", "prediction": REPLY, "wrong_spans": []}
    with pytest.raises(al.AnchorLensError, match=f"line 2 of replies.jsonl.*{message}"):
        load(tmp_path, good, good | {"wrong_spans": spans})


def test_a_question_checks_its_own_spans():
    assert al.Question("Q?", prediction=REPLY, wrong_spans=["Zoë", (38, 42)]).wrong_spans == ((38, 42), (46, 49))
    with pytest.raises(al.AnchorLensError, match=r"question 'tarn'.*occurs 2 times"):
        al.Question("Q?", id="tarn", prediction=REPLY, wrong_spans=["in"])
    with pytest.raises(al.AnchorLensError, match="not the `prediction`"):
        al.Question("Q?", wrong_spans=[])


def test_a_blank_cell_is_unlabelled_and_not_right(tmp_path):
    (tmp_path / "replies.csv").write_text("question,prediction,wrong_spans\nA?,One.,[]\nB?,Two.,\n")
    questions = al.load_questions(tmp_path / "replies.csv")
    assert [question.wrong_spans for question in questions] == [()]
    assert questions.dropped == {"blank wrong spans, where [] would mean checked and right": 1}


def test_ranges_follow_a_tokenizer_that_joins_accents():
    typed = "<think>Zoe\u0308?</think> Zoe\u0308 left in 1802, Zoe\u0308 did.</s>"
    text = "Zoë left in 1802, Zoë did."
    ranges = [(7, 11), (21, 25), (typed.index("1802"), typed.index("1802") + 4)]
    assert [text[start:end] for start, end in moved_to(text, typed, ranges)] == ["Zoë", "1802"]


@pytest.mark.parametrize(
    "text",
    [
        'question,prediction,wrong_spans\nA?, In 1802.,"[[4, 8]]"',
        'question, prediction, wrong_spans\nA?, In 1802., "[[3, 7]]"',
    ],
)
def test_a_space_after_a_comma_is_the_replys_own_unless_the_header_has_them_too(text, tmp_path):
    (tmp_path / "replies.csv").write_text(text)
    assert marked(al.load_questions(tmp_path / "replies.csv")[0]) == ["1802"]
