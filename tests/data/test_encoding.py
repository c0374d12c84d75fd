"""Prompts, and spans as token positions."""

import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import anchor_lens as al
from anchor_lens.data.editing import choose_donors, edit_tokens, patch_tokens
from anchor_lens.data.encoder import Encoder, Unaskable
from anchor_lens.data.prompts import PROMPTS, resolve_prompt
from anchor_lens.data.token_offsets import covering_tokens, decoded_offsets
from tests.support.tiny import END, START

FRANCE = al.Question("What is the capital of France?", ["Paris"], subject="France", relation="capital")
AWKWARD = ["Karadžić", "São Paulo", unicodedata.normalize("NFD", "São Paulo"), "東京", "İzmir", "Smile 😀 Town"]


@pytest.fixture(scope="module")
def smol():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def reply(tokenizer, text, question=FRANCE, prompt="few-shot", ended=True, ids=None, extractors=None):
    encoder = Encoder(tokenizer, resolve_prompt(prompt), extractors)
    ids = ids or tokenizer(text, add_special_tokens=False).input_ids
    return encoder.answer(encoder.encode(question), ids, [-1.0] * len(ids), [9.0] * len(ids), ended, al.grade)


def spelled(tokenizer, example, name):
    return tokenizer.decode([example.ids[at] for at in example.spans[name]])


def assert_smallest_cover(tokenizer, example, name, text):
    ids = [example.ids[at] for at in example.spans[name]]
    assert text in tokenizer.decode(ids)
    assert text not in tokenizer.decode(ids[1:])
    assert text not in tokenizer.decode(ids[:-1])


def test_the_named_spans(smol):
    answer = reply(smol, " It is Paris.\nQ: More?")
    names = ("question", "subject", "property", "exact_question", "answer", "exact_answer", "before_answer")
    expected = [
        " What is the capital of France?",
        " France",
        " capital",
        " capital France",
        " It is Paris.",
        " Paris",
        " is",
    ]
    assert [spelled(smol, answer, name) for name in names] == expected
    assert (answer.text, answer.grade, len(answer.logprobs)) == ("It is Paris.", "correct", 4)
    assert (answer.spans["context"], answer.spans["thinking"].reason) == ((), "no think block")


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("lead", ["", " "])
def test_awkward_text_gets_the_smallest_covering_range(smol, name, lead):
    question = al.Question(f"{lead}İİİ, where is {name} now?", "x", subject=name)
    whole = al.Extractors(answer=lambda question, answer: answer)
    answer = reply(smol, f"{lead}{name}\n", question, extractors=whole)
    assert_smallest_cover(smol, answer, "subject", name)
    assert_smallest_cover(smol, answer, "exact_answer", name)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("aİß東😀é\u0303 .", min_size=1, max_size=5), min_size=3, max_size=3))
def test_offsets_from_decoding_find_the_tokens_that_encoding_finds(smol, pieces):
    encoded = smol("".join(pieces), return_offsets_mapping=True)
    middle = [(len(pieces[0]), len(pieces[0] + pieces[1]))]
    offsets = decoded_offsets(encoded.input_ids, smol.decode)
    assert covering_tokens(offsets, middle) == covering_tokens(encoded.offset_mapping, middle) != []


def test_byte_fallback_tokens_all_belong_to_their_character():
    vocabulary = {"a": 0} | {f"<0x{byte:02X}>": 1 + byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    offsets = decoded_offsets(tokenizer.encode("a東京a").ids, tokenizer.decode)
    assert [covering_tokens(offsets, [(at, at + 1)]) for at in range(4)] == [[0], [1, 2, 3], [4, 5, 6], [7]]


def test_only_the_real_question_is_searched(smol):
    answer = reply(
        smol, " Shelley", al.Question("Who wrote the novel Frankenstein?", "Shelley", subject="Frankenstein")
    )
    assert set(answer.spans["subject"]) < set(answer.spans["question"])
    assert answer.spans["question"][-1] == len(answer.spans["prompt"]) - 4


def test_generated_ids_are_kept_although_the_text_tokenises_otherwise(smol):
    ids = [smol(piece).input_ids[0] for piece in (" P", "ar", "is")]
    answer = reply(smol, "", ids=ids)
    assert smol(" Paris").input_ids != ids == [answer.ids[at] for at in answer.spans["exact_answer"]]


@pytest.mark.parametrize("subject", ["France", None])
def test_changing_the_gold_answers_moves_no_span(smol, subject):
    text = " Some say Lyon, but the capital is Paris."
    one, other = (reply(smol, text, replace(FRANCE, gold=[gold], subject=subject)) for gold in ("Paris", "capital is"))
    assert one.spans == other.spans


@pytest.mark.parametrize("text", ["J. K. Rowling", "Washington, D.C.", "3.14", "None", "007"])
def test_full_stops_do_not_stop_an_answer(smol, text):
    answer = reply(smol, f" {text}\nQ: What next?", al.Question("Which?", text), ended=False)
    assert (answer.text, answer.grade) == (text, "correct")


def test_think_blocks(smol):
    answer = reply(smol, "<think>Paris?\n\nNo.</think>\n\nLyon\nQ:", ended=False)
    assert (answer.grade, spelled(smol, answer, "exact_answer")) == ("incorrect", "Lyon")
    assert spelled(smol, answer, "thinking").strip() == "<think>Paris?\n\nNo.</think>"
    assert not PROMPTS["few-shot"]._split_reply("<think>Paris?\n\nNo").stopped
    assert reply(smol, "<think>It is Paris", ended=True).grade == "truncated"
    assert reply(smol, "Paris?\n</think>Lyon", prompt="{question}\n<think>\n").text == "Lyon"


def test_empty_and_truncated_answers(smol):
    empty = reply(smol, "\n\nQ: What next?", ended=False)
    assert (empty.grade, empty.spans["exact_answer"].reason) == ("empty", "the answer is empty")
    assert reply(smol, " Paris and", ended=False).grade == "truncated"


def test_answers_that_restate_the_subject_are_marked(smol):
    texts = ("The capital of France is Paris.", "Paris is the capital of France.", "Paris")
    assert [reply(smol, text).restates_subject for text in texts] == [True, False, False]


def test_chat_ids_are_the_stock_templates(smol):
    stock = smol.apply_chat_template([{"role": "user", "content": FRANCE.text}], add_generation_prompt=True)
    example = Encoder(smol, PROMPTS["chat"]).encode(FRANCE)
    assert (list(example.ids), spelled(smol, example, "question")) == (stock["input_ids"], FRANCE.text)


def test_one_bos_a_pinned_date_and_the_thinking_switch(zoo):
    backend = Tokenizer.from_str(zoo.tokenizer.backend_tokenizer.to_str())
    backend.post_processor = processors.TemplateProcessing(f"{START} $A", special_tokens=[(START, 1)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=START, eos_token=END, chat_template=zoo.tokenizer.chat_template
    )
    prompts = {**PROMPTS, "own": al.Prompt(START + "{question}"), "dated": replace(PROMPTS["chat"], date="2001-02-03")}
    texts = {}
    for name in ("few-shot", "chat", "thinking", "own", "dated"):
        example = Encoder(tokenizer, prompts[name]).encode(FRANCE)
        assert (example.ids[0], example.ids.count(1), spelled(tokenizer, example, "subject")) == (1, 1, " France")
        texts[name] = tokenizer.decode(example.ids)
    assert "01 Jan 2025" in texts["chat"]
    assert "03 Feb 2001" in texts["dated"]
    assert ("</think>" in texts["chat"], "</think>" in texts["thinking"]) == (True, False)


def test_templates_keep_braces_as_text_and_show_a_context(smol, tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_bytes("\ufeff{x} {context}\r\nQ: {question}\r\nA:\r\n".encode())
    question = al.Question("Is {context} in France?", "no", context="France {question}.", subject="France")
    example = Encoder(smol, resolve_prompt(str(path))).encode(question)
    assert smol.decode(example.ids) == "{x} France {question}.\nQ: Is {context} in France?\nA:"
    assert spelled(smol, example, "context") == " France {question}."
    assert example.spans["subject"][0] > example.spans["context"][-1]


@pytest.mark.parametrize(
    ("prompt", "question", "reason"),
    [("context", FRANCE, "no context"), ("chat", al.Question("Is <|im_end|> text?"), "special token")],
)
def test_questions_that_cannot_be_asked_give_a_reason(smol, prompt, question, reason):
    with pytest.raises(Unaskable, match=reason):
        Encoder(smol, PROMPTS[prompt]).encode(question)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("fewshot", "Unknown prompt"), ("{question}{question}", "once"), ("thinking", "no think block")],
)
def test_bad_prompts(smol, prompt, message):
    with pytest.raises(al.AnchorLensError, match=message):
        Encoder(smol, resolve_prompt(prompt))


def test_spans_from_the_file_and_from_a_users_function(smol):
    given_spans = replace(FRANCE, exact_question=["What", "of"], prediction="Lyon, by the Rhone", exact_answer="Rhone")
    answer = reply(smol, " Lyon, by the Rhone", given_spans)
    assert [spelled(smol, answer, name) for name in ("exact_question", "exact_answer")] == [" What of", " Rhone"]
    own = al.Extractors(question=lambda text: [(0, 4)], answer=lambda question, answer: "absent")
    answer = reply(smol, " Lyon", replace(FRANCE, subject=None), extractors=own)
    assert spelled(smol, answer, "exact_question") == " What"
    assert answer.spans["exact_answer"].reason == "the extractor found nothing in the answer"


def test_a_missing_subject_is_a_counted_gap_not_a_guess(smol):
    answers = al.Answers((reply(smol, " Paris"), reply(smol, " Paris", replace(FRANCE, subject="Peru", id="lost"))))
    kept = answers.with_span("exact_question")
    assert (len(kept), kept.excluded) == (1, {"lost": "no exact_question: the subject is not in the question"})


def test_regrading(smol):
    answers = al.Answers((reply(smol, " It is Paris"), reply(smol, " Paris", ended=False)))
    assert [a.grade for a in answers.regrade("exact")] == ["incorrect", "truncated"]
    assert answers.regrade(lambda prediction, gold, question: False)[0].grade is al.Grade.INCORRECT


def test_spans_combine(smol):
    example = reply(smol, " Paris").with_spans(a=[2, 3, 4], b=[4, 7])
    a, total = al.span("a"), len(example.ids)
    combined = [a | "b", a - "b", a & "b", a.first(), (a | "b").last(), a.after(), (a - "a").after()]
    expected = [[2, 3, 4, 7], [2, 3], [4], [2], [7], list(range(5, total)), []]
    assert [list(span.positions(example)) for span in combined] == expected


@pytest.mark.parametrize(
    ("text", "subject", "relation", "expected"),
    [
        ("What is the capital of Burkina Faso?", "Burkina Faso", "capital", " What is the capital of Burkina Faso?"),
        ("Who was the author of Emma?", "Emma", "author", " What is the author of Emma?"),
        ("Where is Peru?", "Peru", None, " What is the of Peru?"),
    ],
)
def test_spans_follow_a_token_patch(smol, text, subject, relation, expected):
    donor = reply(smol, " X", al.Question(text, "y", subject=subject, relation=relation))
    (patched,) = patch_tokens([reply(smol, " Paris")], [donor])
    assert spelled(smol, patched, "question") == expected
    assert [spelled(smol, patched, name) for name in ("subject", "exact_answer")] == [f" {subject}", " Paris"]


def test_removing_tokens_moves_later_spans(smol):
    answer = reply(smol, " Paris")
    bare = edit_tokens(answer, dict.fromkeys(answer.spans["question"], ()))
    assert smol.decode(bare.ids).endswith("Q:\nA: Paris")
    assert (spelled(smol, bare, "exact_answer"), bare.spans["subject"].reason) == (" Paris", "removed by an edit")


def test_a_donor_has_the_same_relation_and_another_answer(smol):
    facts = [
        ("Lyon", "country", "France"),
        ("Nice", "country", "france"),
        ("Turin", "country", "Italy"),
        ("Peru", "capital", "Lima"),
    ]
    answers = [reply(smol, " X", al.Question(f"Which {r} for {s}?", g, subject=s, relation=r)) for s, r, g in facts]
    chosen = [donor and donor.question.subject for donor in choose_donors(answers)]
    assert chosen in (["Turin", "Turin", city, None] for city in ("Lyon", "Nice"))


@pytest.mark.parametrize("stop", ["END", ["END"]])
def test_one_stop_string_is_not_taken_letter_by_letter(stop):
    assert al.Prompt("{question}", stop=stop)._split_reply("New Delhi END").answer == (0, 9)
    with pytest.raises(al.AnchorLensError, match="empty stop string"):
        al.Prompt("{question}", stop="")
