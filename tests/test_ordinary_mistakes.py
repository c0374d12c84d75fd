"""A call does what it says, and an ordinary mistake works or gets one sentence with the remedy."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import anchor_lens as al
from anchor_lens.cli.wording import for_terminal
from anchor_lens.errors import argument
from tests.support.shapes import stop_checking
from tests.support.tiny import answered_questions

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
GERMAN = [al.Question(f"Wie heißt die Hauptstadt von Land {n}?", "Bern", prediction="Bern") for n in range(20)]


class TorchClassifier:
    def fit(self, features, labels):
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(features.shape[1], 1)
        self.layer(torch.from_numpy(features))

    def decision_function(self, features):
        return self.layer(torch.from_numpy(features))


def test_probes_read_their_own_site_and_score_each_answer_by_its_own_fold(lens, zoo):
    answers = zoo.answers("llama", 120)
    result = al.analyses.pathways(lens, answers, site="resid_post", at="answer", layers=[0, 2], refusal_prompt=None)
    expected = torch.tensor(result.clean[:8]).sigmoid()
    torch.testing.assert_close(result.probes.read(lens, result.examples[:8]).double(), expected, atol=1e-4, rtol=0)
    (stream,) = lens.stream(["Any text"], "resid_post", layers=[0, 2])
    torch.testing.assert_close(result.probes.read(lens, "Any text"), result.probes.scores(stream[-1:]))
    with pytest.raises(al.AnchorLensError, match="this lens gives other activations"):
        result.probes.read(zoo.lens("mistral"), "Any text")


def test_the_exact_question_is_found_within_the_question(lens):
    question = "Who wrote Hamlet?"
    encoded = lens.encode(f"Jane Austen lived in Bath. {question} Paris knows.", spans={"question": question})
    assert "".join(encoded.tokens[at] for at in encoded.spans["exact_question"]).strip() == "wrote Hamlet"
    assert set(encoded.spans["exact_question"]) <= set(encoded.spans["question"])


def test_encode_derives_no_span_at_position_0_but_takes_one(lens):
    encoded = lens.encode("Hamlet was written by", answer=" Kyd")
    assert [name for name, positions in encoded.spans.items() if 0 in positions] == ["prompt"]
    assert 0 in lens.encode("Hamlet was written by", spans={"subject": "Hamlet"}).spans["subject"]


@pytest.mark.parametrize("edges", [[4, 10], np.array([4, 10]), (np.int64(4), np.int64(10))])
def test_encode_takes_a_range_however_it_is_held(lens, edges):
    by_words = lens.encode("The Eiffel Tower", spans={"subject": "Eiffel"})
    assert lens.encode("The Eiffel Tower", spans={"subject": edges}).spans == by_words.spans


def test_steer_takes_a_numpy_vector(lens, answers):
    vector = np.random.default_rng(0).normal(size=32)
    from_numpy, from_torch = (
        lens.logprob(answers, hooks=[al.hooks.steer(given, "question")]) for given in (vector, torch.tensor(vector))
    )
    assert torch.equal(from_numpy, from_torch)
    assert not torch.allclose(from_numpy, lens.logprob(answers))


def test_a_classifier_may_be_written_in_torch(lens, zoo):
    answers = zoo.answers("llama", 120)
    result = al.analyses.pathways(lens, answers, probe=TorchClassifier(), layers=1, refusal_prompt=None)
    torch.manual_seed(0)
    weights = torch.nn.Linear(32, 1).weight.detach()[0]
    torch.testing.assert_close(result.probes.direction(1).float(), weights / weights.norm(), atol=1e-4, rtol=0)


def all_empty(lens):
    return lens.answer([replace(question, prediction="") for question in answered_questions(30)])


MISTAKES = {
    "lens.answer": lambda lens, answers: al.analyses.pathways(lens, answered_questions(30)),
    "call it on each": lambda lens, answers: lens.encode(["One text", "Another"]),
    "pass one column": lambda lens, answers: lens.stream(pd.DataFrame({"text": ["One text"]})),
    "al.ModelJudge('gpt2')": lambda lens, answers: answers.regrade("judge:gpt2"),
    "prompt='context'": lambda lens, answers: al.analyses.pathways(lens, answers, keys="context"),
    "All 30 answers are empty": lambda lens, answers: al.analyses.pathways(lens, all_empty(lens)),
    "not the `prediction`": lambda lens, answers: lens.answer([al.Question("Who?", "Ada", correct=True)]),
    "grader='lexical'": lambda lens, answers: lens.answer(GERMAN),
}


@pytest.mark.parametrize("remedy", MISTAKES)
def test_a_mistake_gets_one_sentence_with_its_remedy(lens, answers, remedy):
    stop_checking()
    with pytest.raises(al.AnchorLensError, match=re.escape(remedy)) as raised:
        MISTAKES[remedy](lens, answers)
    assert ". " not in str(raised.value)


def test_another_language_is_graded_once_a_grader_is_named_or_the_questions_are_few(lens, zoo, tmp_path):
    assert {answer.grade for answer in lens.answer(GERMAN, grader="lexical")} == {"correct"}
    assert len(lens.answer(GERMAN[:19])) == 19
    with pytest.raises(al.AnchorLensError, match="name a grader"):
        al.run(zoo.folder("llama"), GERMAN, out=tmp_path / "run")


def test_the_terminal_shows_flags_where_python_names_arguments():
    message = f"Give {argument('columns', {'gold': 'a b'})}, {argument('balance', False)} or {argument('out')}."
    assert message == "Give `columns={'gold': 'a b'}`, `balance=False` or `out=`."
    assert for_terminal(message) == "Give --column 'gold=a b', --no-balance or --out."


def test_no_error_outside_the_command_line_names_a_flag():
    package = Path(al.__file__).parent
    raised = [
        ast.unparse(node)
        for path in package.rglob("*.py")
        if path.parent.name != "cli"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Raise)
    ]
    assert len(raised) > 200
    # One message quotes a command of verl's.
    assert [text for text in raised if re.search(r"--[a-z]{3}", text) and "verl" not in text] == []
