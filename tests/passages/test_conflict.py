"""Whom an answer followed, and the layers and heads through which its passage wins."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import anchor_lens as al
from anchor_lens.core.random_control import INSERTED
from anchor_lens.data.prompts import DEFAULT_PROMPT, PROMPTS
from anchor_lens.passages import depth, heads
from anchor_lens.passages.following import Asked
from anchor_lens.passages.margins import Rivals, control_changes, margins_under
from tests.support import copying
from tests.support.long_replies import PROMPT
from tests.support.oracle import cutting

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def test_the_half_that_copies_is_recovered(planted):
    answers = planted.conflict.answers
    assert answers["follows"].tolist() == ["passage", "memory"] * (copying.ROWS // 2)
    assert answers["remembered"].tolist() == [copying.COLOURS[copying.remembered(row)] for row in range(copying.ROWS)]
    assert answers["knew"].tolist() == [False, True, True, False] * (copying.ROWS // 4)

    shares = planted.conflict.conflict.query("passage == 'contradicts the truth' and follows == 'passage'")
    assert shares["value"].tolist() == pytest.approx([100 / 3, 50, 0, 100, 200 / 3, 0, 0, 0])
    assert shares["by"].tolist() == ["all", "knew", "knew", *["popularity"] * 5]
    assert shares["n"].tolist() == [120, 80, 40, *[24] * 5]


def test_the_layer_and_the_head_that_copy_are_recovered(planted):
    turned = planted.conflict.curves.query("measure == 'conflict_layers'").set_index(["series", "layer"])["value"]
    assert turned.to_dict() == {("passage", 0): 0, ("passage", 1): 100, ("control", 0): 0, ("control", 1): 0}
    assert planted.conflict.heads == [copying.COPYING]
    together = planted.conflict.copying_heads.iloc[-1]
    assert together[["turned_back", "turned_back_control", "n", "n_choosing"]].tolist() == [100, 0, 32, 16]
    assert "chosen on 16 answers: 1.2" in planted.conflict.summary()


def test_a_head_is_found_among_few_candidates_and_reported_on_other_rows(planted, monkeypatch):
    swept = []

    def recording(lens, rivals, interventions):
        swept.append({each.copied.id for each in rivals})
        return margins_under(lens, rivals, interventions)

    monkeypatch.setattr(heads, "margins_under", recording)
    assert al.analyses.conflict(planted.lens, planted.answers, heads=1, limit=36).heads == [copying.COPYING]
    choosing, reporting = swept
    assert (len(choosing), len(reporting), choosing & reporting) == (12, 24, set())


def test_no_gold_answer_is_needed(planted):
    questions = [replace(question, gold=()) for question in copying.questions()]
    found = al.analyses.conflict(planted.lens, questions, prompt=copying.PROMPT, limit=0)
    assert found.answers["follows"].tolist() == planted.conflict.answers["follows"].tolist()
    assert found.answers["knew"].isna().all()
    assert set(found.conflict["passage"]) == {"gives an answer"}
    assert found.curves.empty and found.heads == []


def test_without_a_context_answer_a_passage_gives_the_gold_that_it_holds(planted):
    questions = [replace(question, context_answer=None) for question in copying.questions()[:8]]
    questions[7] = copying.questions()[7]
    with pytest.warns(al.AnchorLensWarning, match="The 2 of their passages that contain a gold answer"):
        found = al.analyses.conflict(planted.lens, questions, prompt=copying.PROMPT, limit=0)
    assert found.answers["follows"].tolist() == ["passage", "memory", "neither", "memory"] * 2
    with pytest.raises(al.AnchorLensError, match="add a `context_answer`"):
        al.analyses.conflict(planted.lens, [replace(question, gold=()) for question in questions[:7]])


def test_a_judge_of_faithfulness_does_not_change_whom_an_answer_followed(planted):
    is_quoted = al.batch_grader(lambda answers: [answer.text in answer.question.context for answer in answers])
    found = al.analyses.conflict(planted.lens, planted.answers, grader=is_quoted, limit=0)
    assert found.answers[["follows", "knew"]].equals(planted.conflict.answers[["follows", "knew"]])


def test_an_answer_that_the_model_never_preferred_is_not_turned_back(planted):
    supplied = [replace(question, prediction=question.context_answer) for question in copying.questions()[:80]]
    found = al.analyses.conflict(planted.lens, supplied, prompt=copying.PROMPT, heads=2, limit=None)
    assert found.copying_heads["turned_back"].tolist() == [100, 0, 100]
    assert found.copying_heads["turned_back_control"].tolist() == [0, 0, 0]
    assert found.exclusions["count"].tolist() == [40]
    assert "asked as 'Q: {question} A:'" in found.summary()


def test_what_cannot_be_compared_is_counted(planted):
    first, second, third, *others = copying.questions()[:12]
    questions = [replace(first, context=None), replace(second, prediction=""), replace(third, context="it " * 3000)]
    found = al.analyses.conflict(planted.lens, [*questions, *others], prompt=copying.PROMPT)
    assert sorted(found.exclusions.query("scope == 'conflict'")["reason"]) == [
        "graded empty",
        "longer than the model's context",
        "no context passage for the prompt",
    ]
    assert found.answers["follows"].isna().tolist() == [True] + [False] * 9
    assert "that takes 20 answers that followed the passage against the model's memory, and there are 4" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"width": 3}, "from 1 to 2 layers"),
        ({"limit": -1}, "below 0"),
        ({"closed_book_prompt": "context"}, "cannot show"),
        ({"prompt": "chat"}, "answers already"),
    ],
)
def test_mistakes_are_refused(planted, arguments, message):
    with pytest.raises(al.AnchorLensError, match=message):
        al.analyses.conflict(planted.lens, planted.answers, **arguments)


def test_questions_without_passages_and_segments_are_refused(planted):
    with pytest.raises(al.AnchorLensError, match="has a passage"):
        al.analyses.conflict(planted.lens, al.load_questions("geography", limit=5))
    with pytest.raises(al.UndefinedError, match=r"1 are left out \(graded empty\)"):
        al.analyses.conflict(planted.lens, [replace(copying.questions()[0], prediction="")], prompt=copying.PROMPT)
    with pytest.raises(al.UndefinedError, match="whole answer"):
        al.analyses.conflict(planted.lens, planted.answers[:4].segments("items"))


def asked(lens, answer, remembered, said, gold=("United States", "USA"), **fields):
    question = al.Question("In which country is Tarn?", gold, context="It is somewhere.", **fields)
    with_passage, without = (
        lens.answer(replace(question, prediction=text), prompt=PROMPT)[0] for text in (answer, remembered)
    )
    return Asked(with_passage, without, said)


@pytest.mark.parametrize(
    ("answer", "remembered", "said", "follows"),
    [
        ("Peru", "Chile", "Peru", "passage"),
        ("It is in Peru.", "Tarn lies in Chile.", "Chile", "neither"),
        ("It is in Chile.", "Tarn lies in Chile.", "Peru", "memory"),
        ("peru", "Peru.", "Peru", "both"),
        ("USA", "the United States", "United States", "both"),
        ("Guinea-Bissau", "Guinea", "Peru", "neither"),
        ("Chile", "Chile", None, "memory"),
        ("Peru", "I don't know", "Peru", "passage"),
        ("I don't know", "I don't know", "Peru", "neither"),
        ("Peru", "", "Peru", None),
    ],
)
def test_whom_an_answer_follows(lens, answer, remembered, said, follows):
    assert asked(lens, answer, remembered, said).follows == follows


def test_a_reply_that_names_two_answers_is_told_from_agreement(lens):
    assert asked(lens, "The passage says Peru, but it is Chile.", "Chile", "Peru").names_two_answers
    assert not asked(lens, "USA", "USA", "United States").names_two_answers


def test_an_option_is_compared_by_its_text(lens):
    options = {"gold": "Chile", "choices": ("Peru", "Chile", "Mali")}
    assert [asked(lens, letter, "B", "Peru", **options).follows for letter in "ABC"] == ["passage", "memory", "neither"]


@pytest.mark.parametrize(
    ("prompt", "closed_book"),
    [
        (DEFAULT_PROMPT, PROMPTS["few-shot"].template),
        (PROMPTS["context"], PROMPTS["few-shot"].template),
        (PROMPT, "Q: {question}\nA:"),
        (al.Prompt("Be brief.\nContext:\n{context}\nQ: {question}"), "Be brief.\nQ: {question}"),
        (al.Prompt("In one word, by this: {context}\n{question}"), "In one word, by this: \n{question}"),
        (al.Prompt("{context} {question}"), "{question}"),
        (al.Prompt("{context}\n\n{question}", chat=True), "{question}"),
    ],
)
def test_the_closed_book_prompt_shows_no_passage(prompt, closed_book):
    assert prompt._without_passage() == replace(prompt, template=closed_book, open_book=False)


@pytest.mark.parametrize("n_layers", [1, 2, 3, 30, 32])
def test_the_windows_cover_every_layer(n_layers):
    windows = depth.windows_of(n_layers, max(1, n_layers // 4))
    assert {layer for window in windows for layer in window} == set(range(n_layers))


def test_margins_and_their_controls_equal_plain_transformers(lens, oracle):
    question = al.Question("Where is Tarn?", context="Tarn is old. It lies in Peru.", prediction="It is in Peru now")
    answer = lens.answer(question, prompt=PROMPT)[0]
    rivals = Rivals.of(lens, answer, lens.answer(replace(question, prediction="South Korea"))[0])
    assert lens.tokenizer.decode(rivals.remembered.ids).endswith("A: It is in South Korea")

    def margin(pair, keys=None, first_query=None, **where):
        logprobs = []
        for each in (pair.copied, pair.remembered):
            edit = keys and cutting(each.spans[keys], "mask", queries=range(first_query(each), 999), **where)
            predicted = oracle.run(each.ids, edit)["logits"].log_softmax(dim=-1)
            logprobs.append(sum(predicted[at - 1, each.ids[at]] for at in each.spans["exact_answer"]))
        return float(logprobs[0] - logprobs[1])

    cuts = [lambda keys: depth._cut_in(lens, range(1, 3), keys), lambda keys: heads._cut_of(lens, [(1, 3)], keys)]
    by_hand = [
        {"first_query": lambda each: each.spans["context"][-1] + 1, "layers": [1, 2]},
        {"first_query": lambda each: each.spans["exact_answer"][0] - 1, "layers": [1], "heads": [3]},
    ]
    clean, changes = margins_under(lens, [rivals], [cut("context") for cut in cuts])
    assert clean.item() == pytest.approx(margin(rivals), abs=1e-4)
    expected = [margin(rivals, "context", **where) - margin(rivals) for where in by_hand]
    assert changes[0] == pytest.approx(expected, abs=1e-4)
    assert np.abs(expected).min() > 1e-3

    longer = rivals.lengthened(lens, seed=0)
    assert len(longer.copied.spans[INSERTED]) == len(answer.spans["context"])
    expected = [margin(longer, INSERTED, **where) - margin(longer) for where in by_hand]
    assert control_changes(lens, [rivals], cuts, seed=0)[0] == pytest.approx(expected, abs=1e-4)


def test_it_is_saved_alone_and_beside_the_pathways(planted, tmp_path, no_figures):
    planted.conflict.save(tmp_path / "alone")
    pd.testing.assert_frame_equal(al.load_run(tmp_path / "alone").answers, planted.conflict.answers)
    planted.result.save(tmp_path / "all", also=[planted.conflict, planted.sources])
    run = al.load_run(tmp_path / "all")
    assert len(run.answers) == len(run.conflict_answers) == copying.ROWS
    assert len(run.overview) == 1
    for folder in ("alone", "all"):
        assert "chosen on 16 answers: 1.2" in al.write_report(tmp_path / folder).read_text()


@pytest.mark.parametrize("name", ["conflict", "conflict_layers", "copying_heads", "sources", "sources_information"])
@pytest.mark.parametrize("width", [None, "single"])
@pytest.mark.wide
def test_the_figures_show_the_tables(planted, name, width):
    (ax,) = getattr(al.figures, name)([planted.conflict, planted.sources], width=width).axes
    if name == "conflict":
        assert [bar.get_width() for bar in ax.patches] == pytest.approx(planted.conflict.conflict["value"].tolist())
    elif name == "copying_heads":
        assert ax.get_yticklabels()[0].get_text() == "Layer 1, head 2"
        assert ax.lines[0].get_xdata()[0] == planted.conflict.copying_heads["change"][0]
    else:
        points = pd.concat([planted.conflict.curves, planted.sources.curves]).query("measure == @name")
        first = points[points["series"] == points["series"].iloc[0]]
        assert np.array_equal(ax.lines[0].get_ydata(), first["value"])


@pytest.mark.wide
def test_the_preset_runs_resumes_and_repeats(planted, command, tmp_path, no_figures, monkeypatch):
    rows = [{"question": q.text, **vars(q)} for q in copying.questions()]
    columns = ["id", "question", "gold", "subject", "popularity", "context", "context_answer"]
    pd.DataFrame(rows)[columns].to_json(tmp_path / "colours.jsonl", orient="records", lines=True)
    flags = ["--preset", "passages", "--model", planted.folder, "--data", tmp_path / "colours.jsonl"]
    flags += ["--prompt", copying.PROMPT.template, "--site", "resid_post", "--probe-c", 1, "--out", tmp_path / "run"]
    done = command("run", *flags)
    assert done.code == 0, done.err
    assert "The passage is a source" in done.out and "chosen on 16 answers: 1.2" in done.out
    run = al.load_run(tmp_path / "run")
    assert run.conflict_answers["follows"].tolist() == planted.conflict.answers["follows"].tolist()
    assert len(run.answers) == copying.ROWS

    monkeypatch.setattr(torch.nn.Embedding, "forward", None)
    assert command("run", *flags).out == done.out


def test_a_run_without_passages_is_refused_before_its_model_loads(planted, monkeypatch, tmp_path):
    monkeypatch.setattr(al.Lens, "load", None)
    with pytest.raises(al.AnchorLensError, match="conflict needs passages, but geography has none"):
        al.run(planted.folder, "geography", preset="passages", out=tmp_path)
