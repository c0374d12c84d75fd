"""Label a model's own long answers with an entailment model, and fit a detector of wrong parts to those labels.

`python analyses/entailment_judge.py [QUESTIONS]` needs only questions with passages: no gold answers, and no labels.
A run can use the judge too, as `--grader analyses/entailment_judge.py:is_entailed`.
"""

import sys
from dataclasses import replace
from functools import cache

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import anchor_lens as al

JUDGE = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
THRESHOLD = 0.33
"""It agreed best with the people who marked RAGTruth, in benchmarks/entailment.py."""
WINDOW = 512
"""In tokens. A longer passage is judged in windows that overlap, and the most favourable one counts."""


@cache
def load_judge():
    model = AutoModelForSequenceClassification.from_pretrained(JUDGE, dtype=torch.float32)
    # Models list their classes in different orders.
    (entailment,) = (number for number, label in model.config.id2label.items() if label.lower() == "entailment")
    return AutoTokenizer.from_pretrained(JUDGE), model.to("cuda" if torch.cuda.is_available() else "cpu"), entailment


@torch.inference_mode()
def support(passage, sentence):
    """The probability that some part of the passage entails the sentence, or None if that fills half a window."""
    tokenizer, model, entailment = load_judge()
    if len(tokenizer.tokenize(sentence)) > WINDOW // 2:
        return None
    windowing = {"truncation": "only_first", "max_length": WINDOW, "stride": WINDOW // 4, "padding": True}
    windows = tokenizer(passage, sentence, return_overflowing_tokens=True, return_tensors="pt", **windowing)
    logits = []
    for rows in torch.arange(len(windows["input_ids"])).split(16):
        logits.append(
            model(**{name: windows[name][rows].to(model.device) for name in tokenizer.model_input_names}).logits
        )
    return torch.cat(logits).softmax(dim=-1)[:, entailment].max().item()


@al.batch_grader
def is_entailed(answers):
    supports = [answer.question.context and support(answer.question.context, answer.text) for answer in answers]
    return [probability >= THRESHOLD if isinstance(probability, float) else None for probability in supports]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        questions = al.load_questions(sys.argv[1], columns={"gold": "", "prediction": "", "wrong_spans": ""})
    else:
        places = al.load_questions("geography-passages", limit=120)
        questions = [replace(place, text="Describe this place in three sentences.", subject=None) for place in places]

    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = al.Prompt("Passage: {context}\n\n{question}", chat=True, stop=(), max_new_tokens=80)
    sentences = lens.answer(questions, prompt=prompt).segments("sentences", grader=is_entailed)
    found = al.analyses.token_detection(lens, sentences)
    print(sentences, found.summary(), sep="\n")
    found.save("runs/entailment-judge")
    al.write_report("runs/entailment-judge")
