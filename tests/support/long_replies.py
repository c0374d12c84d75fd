"""Made-up long replies, in which a sentence is wrong exactly if it names Narnia or Mordor."""

import random
from dataclasses import replace

import anchor_lens as al
from tests.support.tiny import geography


def labelled_replies(n_passages, n_writers=2, seed=0):
    chance = random.Random(seed)
    questions = []
    for question in geography(n_passages):
        for writer in range(n_writers):
            sentences, wrong, text = chance.randint(2, 4), [], ""
            for _ in range(sentences):
                is_wrong = chance.random() < 0.35
                name = chance.choice(["Narnia", "Mordor"] if is_wrong else ["Peru", "India", "China"])
                text += chance.choice(["It is in ", "The city is in ", "You find it in "])
                if is_wrong:
                    wrong.append((len(text), len(text) + len(name)))
                text += f"{name}. "
            questions.append(
                al.Question(
                    question.text,
                    id=f"{question.id}-{writer}",
                    subject=question.subject,
                    relation=question.relation,
                    context=f"{question.subject} is in {question.gold[0]}.",
                    prediction=text.strip(),
                    wrong_spans=wrong,
                    writer=f"writer {writer}",
                )
            )
    return al.Questions(tuple(questions), name="replies")


def without_passages(questions):
    """The default prompt for passages is too long for a tiny model."""
    return replace(questions, rows=tuple(replace(question, context=None) for question in questions))


PROMPT = al.Prompt("Passage: {context}\nQ: {question}\nA:")


def listed_replies(count):
    """Lists of three items and a repeat, of which the last is wrong and the second is so in every other list."""
    return [
        {
            "id": q.id,
            "question": q.text,
            "subject": q.subject,
            "answers": [q.gold[0], "Atlantis"],
            "prediction": f"{q.gold[0]}, {'Atlantis' if row % 2 else 'Mordor'}, {q.gold[0]} and Narnia",
        }
        for row, q in enumerate(geography(count))
    ]
