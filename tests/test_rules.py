"""Each rule's version is tied to its output on fixed inputs.

When one of these tests fails, a stored number has changed. If that is meant, raise the rule's version in
anchor_lens/rules.py, say so in CHANGELOG.md, and run `python -m tests.test_rules`, which records only new versions.
"""

import json
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import anchor_lens as al
from anchor_lens.data.spans import spans_to_json
from anchor_lens.fingerprints import content_hash
from anchor_lens.retention.blanking import blanked
from anchor_lens.rules import RULES
from tests.support.long_replies import PROMPT, labelled_replies
from tests.support.tiny import answered_questions

RECORD = Path(__file__).with_suffix(".json")
pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")

CASES = [
    ("who wrote the song ring of fire", "June Carter", "It was written by June Carter Cash and Merle Kilgore."),
    ("when did the us join world war 2", "December 1941", "The US joined on December 7, 1941, after Pearl Harbor."),
    ("where is the next winter olympics held", "Milan", "Probably Milan or Oslo."),
    ("how many episodes are in season 2 of the crown", "10", "There are ten episodes."),
    ('Which band recorded "Yellow Submarine" in 1966?', "The Beatles", "Not the Beatles; it was the Kinks."),
    ("In what country was the author of Don Quixote born?", "Spain", "Cervantes was born in **Spain**."),
    ("Are Lima and Quito both in South America?", "yes", "No, only Lima is."),
    ("What is 17 times 3?", "51", "17 x 3 = 51"),
    ("What is the height of Mount Fuji?", "3,776 m", "About 3.776 km."),
    ("Who is the president of Tarn?", "Ilse Varn", "I don't know."),
    ("Quelle est la capitale du Pérou ?", "Lima", "C'est Lima."),
]


@cache
def lens():
    return al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32", device="cpu")


@cache
def result():
    return al.analyses.pathways(lens(), lens().answer(answered_questions(44)), layers=[5], refusal_prompt=None)


def exact_question():
    unnamed = [al.Extractors().question(question) for question, _, _ in CASES]
    return content_hash(unnamed, [answer.spans["exact_question"] for answer in result().examples])


def exact_answer():
    cases = [*CASES, ("What is the area of a 3 by 4 rectangle?", "12", "The area is 12 cm^2.")]
    return content_hash([al.Extractors().answer(question, reply) for question, _, reply in cases])


def grades():
    return content_hash([al.grade(reply, gold, question) for question, gold, reply in CASES])


def tokens():
    """The spans that have rules of their own are given."""
    question = al.Question("Where is Lima?", prediction="In Peru.", exact_question="Lima", exact_answer="Peru")
    questions = [question, replace(question, id="with a passage", context="Lima is in Peru. It is dry.")]
    answers = [answer for prompt in (None, "chat", "sentences") for answer in lens().answer(questions, prompt=prompt)]
    return content_hash([(answer.ids, spans_to_json(answer.spans)) for answer in answers])


def activations():
    effects = result().effects
    refusals = al.analyses.refusals(lens(), result().examples[:12]).answers["idk_probability"]
    return [*effects["logit_change"].abs().groupby(effects["condition"]).mean(), refusals.mean()]


def statistics():
    curves = result().curves[["value", "low", "high"]].sum().tolist()
    return [*curves, result().claims["p_value"].sum(), abs(result().clean).mean()]


def experiments():
    cheap = (al.analyses.answer_only, al.analyses.token_patching, al.analyses.logit_lens)
    return [experiment(lens(), result()).effects.select_dtypes(float).abs().mean().sum() for experiment in cheap]


def detection():
    return al.analyses.detection(lens(), result(), splits=1).detection["auc"].tolist()


def retention():
    log = [{"step": step, "kept": kept, "candidates": 9} for step, kept in ((1, 9), (2, 4))]
    read = al.retention.read_log(log, "replay").steps[["value", "low", "high"]].sum().tolist()
    measured = al.retention.measure(lens(), al.load_questions("geography", limit=8), "knowledge").steps
    hint = blanked("Lima's coast, not Quito", al.Question("What is Peru's capital?", "Lima"), "Lima")
    return [*read, len(hint), *measured[["candidates", "idk_rate"]].iloc[0].astype(float)]


def segments():
    lists = [
        "Lima, Washington, D.C., Lima and Bosnia and Herzegovina.",
        "1. **Ica** - dry\n2. St. Louis",
        "Dr. Who left. Go!",
    ]
    answers = lens().answer(
        [al.Question("Name some places.", ["Lima", "Saint Louis"], prediction=text) for text in lists]
    )
    rows = [row for kind in ("items", "sentences") for row in answers.segments(kind)]
    return content_hash([(row.id, row.text, row.grade, spans_to_json(row.spans)) for row in rows])


def token_detection():
    answers = lens().answer(labelled_replies(9), prompt=PROMPT)
    table = al.analyses.token_detection(lens(), answers, layers=5, folds=3).token_detection
    return table.groupby("level")["auc"].mean().dropna().tolist()


def passages():
    found = al.analyses.conflict(lens(), al.load_questions("geography-passages", limit=12), limit=0)
    replies = lens().answer(labelled_replies(9), prompt=PROMPT).segments()
    effects = al.analyses.sources(
        lens(), al.analyses.pathways(lens(), replies, layers=[5], refusal_prompt=None)
    ).effects
    counts = found.answers["follows"].value_counts().reindex(["passage", "memory", "both", "neither"], fill_value=0)
    return [*map(float, counts), *effects["logit_change"].abs().groupby(effects["condition"]).mean()]


def key(rule):
    return f"{rule} {RULES[rule]}"


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.wide
def test_a_rule_gives_what_its_version_gave(rule):
    recorded = json.loads(RECORD.read_text())[key(rule)]
    output = globals()[rule]()
    assert output == (recorded if isinstance(recorded, str) else pytest.approx(recorded, rel=5e-3))


if __name__ == "__main__":
    warnings.simplefilter("ignore", al.AnchorLensWarning)
    earlier = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    outputs = {key(rule): earlier.get(key(rule)) or globals()[rule]() for rule in RULES}
    RECORD.write_text(json.dumps(outputs, indent=1) + "\n")
