"""A row is an answer with an id, so one reply can give several, and nothing downstream needs to know."""

from dataclasses import replace

import numpy as np
import pytest

import anchor_lens as al
from anchor_lens.core.measuring import Measuring
from anchor_lens.core.scheduling import measure_answers
from anchor_lens.data.spans import Positions
from anchor_lens.model.sharding import shard_rows
from anchor_lens.results.settings import MeasureSettings

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def halves(answer):
    """The reply "RIGHT, Narnia" as a right row and a wrong one."""
    reply = answer.spans["answer"]
    comma = max(at for at in reply if "," in answer.tokens[at])
    parts = {"correct": range(reply[0], comma), "incorrect": range(comma + 1, reply[-1] + 1)}
    for grade, positions in parts.items():
        text = "".join(answer.tokens[at] for at in positions).strip()
        yield replace(
            answer.with_spans(exact_answer=positions), id=f"{answer.id} {grade}", text=text, grade=al.Grade(grade)
        )


@al.experiment(label="Length")
def length(lens, result):
    return lens.read(result.examples).norm(dim=-1)


def test_two_rows_of_each_reply_go_through_everything(lens, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.combined_report.redraw", lambda *_: {})
    questions = [replace(q, prediction=f"{q.gold[0]}, Narnia") for q in al.load_questions("geography", limit=30)]
    rows = [row for answer in lens.answer(questions) for row in halves(answer)]
    ids = [row.id for row in rows]

    result = al.analyses.pathways(lens, rows, layers=[1])
    assert [example.id for example in result.examples] == result.answers["id"].tolist() == ids
    np.testing.assert_allclose(result.activations(), lens.read(rows, "mlp_out", layers=[1]), atol=1e-4)
    np.testing.assert_allclose(result.logits(lens), result.clean, atol=1e-3)
    folds = result.answers["fold"].to_numpy()
    assert (folds[::2] == folds[1::2]).all()

    lengths = length(lens, result)
    assert lengths.effects["id"].tolist() == ids
    detection = al.analyses.detection(lens, result, splits=1)
    assert set(detection.detection_scores["id"]) == set(ids)
    (detector,) = detection.detectors.values()
    scored = detector.score(lens, rows[:2])
    assert scored["id"].tolist() == ids[:2] and scored["probability"].nunique() == 2

    result.save(tmp_path, also=[lengths, detection])
    assert [example.id for example in al.load_run(tmp_path).pathways().examples] == ids
    page = al.write_report(tmp_path).read_text()
    assert all(id_ in page for id_ in ids)


def test_a_copy_follows_its_question_unless_it_has_an_id_of_its_own(answers):
    other = replace(answers[0].question, id="other")
    assert replace(answers[0], question=other).id == "other"
    assert replace(replace(answers[0], id="mine"), question=other).id == "mine"


def beginnings(answer, count):
    """Rows that end at evenly spaced tokens of the reply, as its segments would."""
    start = len(answer.spans["prompt"])
    for number, end in enumerate(np.linspace(start, len(answer.ids), count + 1)[1:].astype(int).tolist()):
        spans = {name: Positions(at for at in span if at < end) for name, span in answer.spans.items()}
        spans["exact_answer"] = Positions([end - 1])
        text = "".join(answer.tokens[start:end]).strip()
        yield replace(answer, id=f"{answer.id} {number}", ids=answer.ids[:end], spans=spans, text=text)


def test_the_rows_of_a_reply_share_their_passes_wherever_they_stand(lens, monkeypatch):
    reply = "It is in the capital of the country, " * 4
    whole = lens.answer([replace(q, prediction=reply) for q in al.load_questions("geography", limit=12)])
    by_reply = [list(beginnings(answer, 4)) for answer in whole]
    rows = replace(whole, rows=tuple(row for nth_rows in zip(*by_reply, strict=True) for row in nth_rows))
    monkeypatch.setattr("anchor_lens.model.sharding.SHARD_TOKENS", 1200)
    monkeypatch.setattr(lens.runner, "shards_at_once", lambda: 1)
    assert shard_rows(rows)[0] == [0, 12, 24, 36, 1, 13, 25, 37, 2, 14, 26, 38]

    measuring = Measuring.for_analysis(MeasureSettings(at=al.span("answer").last()))
    forward, sizes = lens.runner.adapter.forward, []
    monkeypatch.setattr(
        lens.runner.adapter, "forward", lambda ids, **more: sizes.append(ids.numel()) or forward(ids, **more)
    )
    measure_answers(lens, measuring, whole)
    tokens_for_whole_replies = sum(sizes)
    measured = measure_answers(lens, measuring, rows)
    assert sum(sizes) - tokens_for_whole_replies < 1.5 * tokens_for_whole_replies

    assert [answer.id for answer in measured.answers] == [row.id for row in rows]
    cut = lens.read(rows, "mlp_out", layers=2, hooks=[al.hooks.knockout()])
    np.testing.assert_allclose(measured.read("knockout", 2), cut[:, 0], atol=1e-4)
    first = measured.answers[0]
    assert first.logprobs == pytest.approx(whole[0].logprobs[: len(first.spans["answer"])], abs=1e-4)
