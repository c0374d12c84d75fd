"""The QA extractor, on a tiny model built to point at one word, and on the real one if it is cached."""

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import BertTokenizer, DistilBertConfig, DistilBertForQuestionAnswering, DistilBertModel

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.qa_extractor import QAExtractor

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "needle", "##s", "hay", "is", "it", "where"]
CONFIG = DistilBertConfig(vocab_size=len(WORDS), dim=4, n_layers=0, n_heads=1, hidden_dim=4, max_position_embeddings=32)


def save(model, folder) -> str:
    model.save_pretrained(folder)
    BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    """Reads 32 tokens at a time, and always answers "needle"."""
    model = DistilBertForQuestionAnswering(CONFIG)
    with torch.no_grad():
        embeddings = model.distilbert.embeddings
        embeddings.position_embeddings.weight.zero_()
        embeddings.word_embeddings.weight.zero_()
        embeddings.word_embeddings.weight[WORDS.index("needle"), 0] = 1
        model.qa_outputs.weight.zero_()[:, 0] = 10
    return QAExtractor(save(model, tmp_path_factory.mktemp("needle")), device="cpu")


@pytest.mark.parametrize("hay", [1, 19, 20, 21, 200])
@pytest.mark.parametrize("question", ["where is the needle", "hay " * 100 + "where"], ids=["short", "long"])
def test_every_part_of_a_long_answer_is_read(extractor, question, hay):
    before = "İt is " + "hay " * hay
    assert extractor(question, before + "needle hay") == (len(before), len(before) + len("needle"))


def test_span_takes_whole_words(extractor):
    assert extractor("where", "it is hay needles hay") == (10, 17)


def test_bare_answer_is_taken_whole(extractor):
    assert extractor("where", " hay needle.") == (1, 11)


def test_no_word_has_no_span(extractor):
    assert extractor("where", " ... ") is None


def test_missing_model_is_named(tmp_path):
    with pytest.raises(AnchorLensError, match=r"Cannot load .*absent"):
        QAExtractor(str(tmp_path / "absent"))


def test_model_without_a_trained_head_is_refused(tmp_path):
    with pytest.raises(AnchorLensError, match="no trained question-answering head"):
        QAExtractor(save(DistilBertModel(CONFIG), tmp_path))


def test_default_model_finds_what_the_question_asks_for():
    name = "distilbert/distilbert-base-cased-distilled-squad"
    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        pytest.skip(f"{name} has not been downloaded")
    answer = "Anna Berg built the boat, and Tom Hale painted it."
    extractor = QAExtractor(device="cpu")
    assert answer[slice(*extractor("Who built the boat?", answer))] == "Anna Berg"
    assert answer[slice(*extractor("Who painted the boat?", answer))] == "Tom Hale"
