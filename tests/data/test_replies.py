"""From a reply to its grade and spans: reasoning, tags, options and verdicts made elsewhere."""

from copy import deepcopy
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

import anchor_lens as al
from anchor_lens.data.encoder import Encoder, Unaskable
from anchor_lens.data.grading import GRADERS
from anchor_lens.data.prompts import PROMPTS
from anchor_lens.data.verdicts import apply_grader

RED = al.Question("Which planet is called red?", "Mars")
CHOICE = al.Question(RED.text, "B", choices=["Venus", "Mars", "Jupiter"])
HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"
MARKINGS = [
    "<think>{}</think>\n\n{}",
    "{}</think>{}",
    "Let me see. <think>{}</think> {}",
    "<think>Hm.</think><think>{}</think>{}<|im_end|>",
    "[THINK]{}[/THINK]{}</s>",
    "<thinking>{}</thinking>\n<answer>\n{}\n</answer>",
    "{} <answer>{}</answer>",
    "<seed:think>{}</seed:think>{}<seed:eos>",
    "◁think▷{}◁/think▷{}",
    "<|channel>thought\n{}<channel|>{}<turn|>",
    HARMONY,
    "analysis{}assistantfinal{}",
    "<|begin_of_thought|>{}<|end_of_thought|>\n<|begin_of_solution|>{}<|end_of_solution|>",
]


@pytest.fixture(scope="module")
def smol():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def answered(tokenizer, question, generated=None, prompt="few-shot"):
    encoder = Encoder(tokenizer, PROMPTS[prompt])
    example = encoder.encode(question)
    ids = tokenizer.encode(generated) if generated else encoder.continuation_ids(example, question.prediction)
    return encoder.answer(example, ids, [], [], True, al.grade)


def spelled(answer, name):
    return "".join(answer.tokens[at] for at in answer.spans[name]).strip()


@pytest.mark.parametrize("marking", MARKINGS)
def test_reasoning_is_neither_graded_nor_probed(smol, marking):
    text = marking.format("Could it be Mars?\n\nNo.", "Venus")
    for answer in (answered(smol, replace(RED, prediction=text)), answered(smol, RED, text, "chat")):
        assert (answer.text, answer.grade) == ("Venus", "incorrect")
        assert (spelled(answer, "answer"), spelled(answer, "exact_answer")) == ("Venus", "Venus")
        assert "Mars" in spelled(answer, "thinking")


@pytest.mark.parametrize("opening", ["[THINK]", "Well. <think>", "<|channel>thought\n", HARMONY.partition("{")[0]])
def test_reasoning_that_never_ends_is_truncated(smol, opening):
    assert answered(smol, replace(RED, prediction=f"{opening}It is Mars", correct=True)).grade == "truncated"


@pytest.mark.parametrize(
    "text", ["Mars.</s>", "<s> Mars.<|eot_id|>", "Mars.<|im_end|>\nuser", "Mars.<think>Or?</think>"]
)
def test_spans_stop_before_end_tokens_and_tags(smol, text):
    answer = answered(smol, replace(RED, prediction=text))
    assert (answer.text, answer.grade, spelled(answer, "exact_answer")) == ("Mars.", "correct", "Mars")
    assert "think" in text or spelled(answer, "answer") == "Mars."


@pytest.mark.parametrize("opening", ["\n", " \n\n", "\nThe answer is:\n\n", ":\n"])
def test_an_opening_line_break_stops_nothing(smol, opening):
    encoder = Encoder(smol, PROMPTS["few-shot"])
    assert [encoder.reply(smol.encode(opening + rest)).stopped for rest in ("", "Mars", "Mars\n")] == [0, 0, 1]
    assert answered(smol, RED, f"{opening}Mars\nQ: More?").text == "Mars"


def test_a_reply_that_goes_on_with_the_prompt_is_empty(smol):
    echo = "\n\nAnswer each question from its passage.\n"
    assert answered(smol, replace(RED, context="Mars is red."), echo, "context").grade == "empty"


@pytest.mark.parametrize(
    ("ending", "prompt", "outcome"),
    [
        ("<think>\n", "thinking", ""),
        ("<think>\n", "chat", "starts reasoning even with thinking off"),
        ("{% if thinking %}[THINK]{% endif %}", "thinking", ""),
        ("{# <think> #}", "thinking", "ignores the thinking switch"),
        ("<think></think>", "thinking", None),
        ("I think: ", "thinking", None),
    ],
)
def test_the_rendered_prompt_decides_whether_thinking_is_on(smol, ending, prompt, outcome):
    tokenizer = deepcopy(smol)
    tokenizer.chat_template = "user: {{ messages[0].content }}\nassistant: " + ending
    if outcome is None:
        with pytest.raises(al.AnchorLensError, match="no think block"):
            Encoder(tokenizer, PROMPTS[prompt])
        return
    assert [outcome in note for note in Encoder(tokenizer, PROMPTS[prompt]).notes] == [True] * bool(outcome)
    assert answered(tokenizer, RED, "It is Mars", prompt).grade == ("correct" if "#" in ending else "truncated")


@pytest.mark.parametrize("prompt", ["few-shot", "chat"])
def test_options_follow_the_question_and_have_a_span(smol, prompt):
    answer = answered(smol, CHOICE, "B", prompt)
    assert f"{RED.text}\nA. Venus\nB. Mars\nC. Jupiter" in "".join(answer.tokens)
    assert (spelled(answer, "question"), spelled(answer, "choices")) == (RED.text, "A. Venus\nB. Mars\nC. Jupiter")
    assert (answer.grade, spelled(answer, "exact_answer")) == ("correct", "B")


@pytest.mark.parametrize("prompt", ["few-shot", "refusal", "context"])
def test_no_built_in_prompt_ends_in_what_looks_like_an_option(prompt):
    text, _ = PROMPTS[prompt]._fill(replace(CHOICE, context="Mars is red."))
    assert text.endswith("C. Jupiter\nAnswer:")
    assert "\nA:" not in text


def test_a_template_can_place_the_options(smol):
    encoder = Encoder(smol, al.Prompt("{choices}\n{question}"))
    assert smol.decode(encoder.encode(CHOICE).ids) == f"A. Venus\nB. Mars\nC. Jupiter\n{RED.text}"
    with pytest.raises(Unaskable, match="no choices"):
        encoder.encode(RED)


@pytest.mark.parametrize("grader", GRADERS)
def test_every_built_in_grader_takes_a_letter_for_its_option(grader):
    grades = [apply_grader(GRADERS[grader], text, CHOICE) for text in ("B", "(B)", "B. Mars", "Mars", "A")]
    assert grades == ["correct"] * 4 + ["incorrect"]


def test_a_users_grader_sees_the_reply_as_it_is():
    assert apply_grader(lambda *given: given == ("B", ("Mars",), RED.text), "B", CHOICE) == "correct"


def test_a_verdict_stands_through_regrading_and_saving(smol, tmp_path):
    given = [replace(CHOICE, prediction="A", correct=True), al.Question("Who?", prediction="Al", correct=False)]
    al.Answers(tuple(answered(smol, q) for q in [*given, replace(RED, prediction=" ", correct=True)])).save(
        tmp_path / "a"
    )
    answers = al.Answers.load(tmp_path / "a").regrade(lambda *_: True)
    assert [a.grade for a in answers] == ["correct", "incorrect", "empty"]
    assert [a.question for a in answers[:2]] == given


@pytest.mark.parametrize("fields", [{"choices": ["Venus", "Earth"]}, {"choices": "Mars"}])
def test_a_question_that_contradicts_itself_is_refused(fields):
    with pytest.raises(al.AnchorLensError, match="Which planet"):
        al.Question(RED.text, "Mars", **fields)
