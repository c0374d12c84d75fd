"""Results with invented answers and scores, of any size, made without a model or a probe."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import anchor_lens as al
from anchor_lens.results.tables import combine, results_for, tables_of

STORED = Path(__file__).parents[1] / "stored"
MARKUP = '</script><img src=x onerror="document.title=1"> {{ 7*7 }} $a$ 🌍 & #x=1'
FORMULA = '=HYPERLINK("x","São Paulo"),\n+1'
_OPENING = "Answer each question in a few words.\n\nQ: Who wrote the novel Frankenstein?\nA: Mary Shelley\n\nQ: "


def invented(models, datasets, questions, layers):
    """The findings in words are a stored run's. The curves are the means of the invented scores."""
    stored, parts = tables_of(al.load_run(STORED / "2/run")), []
    for number, (model, dataset) in enumerate((model, dataset) for model in models for dataset in datasets):
        chance, answers = np.random.default_rng(number), _answers(questions)
        effects = _effects(chance, answers[answers["excluded"].isna()], np.array(layers))
        tables = {name: stored[name].drop(columns=["model", "dataset"]) for name in ("overview", "claims", "gaps")}
        tables["claims"] = tables["claims"].query("claim != 'information'")
        counts = [
            ("the dataset", "not in the sample", 1883),
            ("the analysis", "graded abstained", int(answers["excluded"].notna().sum())),
            ("the random control and its claims", "too few other words", 3),
        ]
        tables |= {"answers": answers, "effects": effects, "curves": _curves(effects)}
        tables["exclusions"] = pd.DataFrame(counts, columns=["scope", "reason", "count"])
        parts.append(results_for(model, dataset, tables))
    return replace(combine(parts), charts=stored["charts"])


def _answers(count):
    rows = []
    for number in range(count):
        subject, grade = f"Town {number}", "abstained" if number % 20 == 4 else ("correct", "incorrect")[number % 2]
        question = f"{ ({0: FORMULA, 1: MARKUP}.get(number, 'In which country')) } is {subject}?"
        text = {"correct": "Brazil", "incorrect": "@Narnia" if number == 1 else "Narnia"}.get(grade, "I don't know")
        end = len(_OPENING + question)
        spans = {
            "question": (len(_OPENING), end),
            "exact_question": (end - 1 - len(subject), end - 1),
            "exact_answer": (end + 4, end + 4 + len(text)),
        }
        rows.append(
            {
                "id": "<b>&page=2" if number == 1 else f"q{number}",
                "question": question,
                "gold": ["Brazil", MARKUP] if number == 1 else ["Brazil"],
                "text": text,
                "grade": grade,
                "excluded": "graded abstained" if grade == "abstained" else None,
                "transcript": f"{_OPENING}{question}\nA: {text}",
                "highlights": json.dumps({name: [own] for name, own in spans.items()}),
            }
        )
    return pd.DataFrame(rows).astype({"excluded": "string"})


def _effects(chance, answers, layers):
    shape, depth = (len(answers), len(layers)), (1 + layers) / (1 + layers.max())
    before = np.where(answers["grade"] == "correct", 1, -1)[:, None] * depth + chance.normal(0, 2, shape)
    arms = {
        "knockout": before * (1 - depth) + chance.normal(0, 2 * depth, shape),
        "random": before + chance.normal(size=shape),
    }
    flipped = {name: (before > 0) != (after > 0) for name, after in arms.items()}
    common = {
        "id": np.repeat(answers["id"].to_numpy(), len(layers)),
        "layer": np.tile(layers, len(answers)),
        "p_clean": 1 / (1 + np.exp(-before.ravel())),
        "pathway": np.where(flipped["knockout"].ravel(), "Q-Anchored", "A-Anchored"),
    }
    cut, random = (
        pd.DataFrame(common).assign(condition=name, p=1 / (1 + np.exp(-after.ravel())), flipped=flipped[name].ravel())
        for name, after in arms.items()
    )
    return pd.concat([cut, random.assign(draw=0.0).iloc[: -3 * len(layers)]], ignore_index=True)


def _curves(effects):
    def means(measure, values, rows):
        found = rows.assign(value=values).groupby(["series", "pathway", "layer"])["value"].agg(["mean", "sem", "size"])
        value = found["mean"].where(found["size"] >= 20)
        points = {"value": value, "low": value - 2 * found["sem"], "high": value + 2 * found["sem"], "n": found["size"]}
        return pd.DataFrame(points).reset_index().assign(measure=measure)

    rows = effects.assign(series=effects["condition"], pathway=np.where(effects["flipped"], "Q-Anchored", "A-Anchored"))
    change = 100 * np.where(rows["p_clean"] > 0.5, 1, -1) * (rows["p"] - rows["p_clean"])
    cut = rows[rows["series"] == "knockout"]
    return pd.concat(
        [
            means("delta_p", change, rows),
            means("flip_rate", 100.0 * rows["flipped"], rows.assign(pathway="all")),
            means("flip_rate", 100.0 * cut["flipped"] - 10, cut.assign(series="difference", pathway="all")),
            means("stream_length", cut["layer"] * cut["p"], cut),
        ],
        ignore_index=True,
    )
