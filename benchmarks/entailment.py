"""The judge of analyses/entailment_judge.py against RAGTruth's people: `python benchmarks/entailment.py FILE`.

1. Take all the replies to a sample of the passages, and score each sentence with the judge.
2. Split the passages into folds. Each fold is labelled at the threshold that agrees best with the people in the others.
3. Fit a detector to the judge's labels, and score its held-out probabilities against the people's.

The judge's scores are kept in runs/, so the benchmark resumes.
"""

import argparse
import json
import random
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve
from tqdm import tqdm

import anchor_lens as al
from anchor_lens.fingerprints import content_hash
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.stats.bootstrap import Bootstrap, Estimate

SCRIPT = Path(__file__).parents[1] / "analyses/entailment_judge.py"


def supports(sentences: al.Answers, kept: Path) -> np.ndarray:
    judge = runpy.run_path(str(SCRIPT))
    known = json.loads(kept.read_text()) if kept.exists() else {}
    keys = [content_hash(judge["JUDGE"], judge["WINDOW"], each.question.context, each.text) for each in sentences]
    kept.parent.mkdir(exist_ok=True)
    for key, sentence in zip(tqdm(keys, "Judging", mininterval=30), sentences, strict=True):
        if key not in known:
            known[key] = judge["support"](sentence.question.context, sentence.text)
            kept.write_text(json.dumps(known))
    return np.array([known[key] for key in keys], dtype=float)


def best_threshold(scores: np.ndarray, is_right: np.ndarray) -> float:
    """The threshold at which the agreement on right sentences and that on wrong ones add up to most."""
    accepted_wrong, accepted_right, thresholds = roc_curve(is_right, scores)
    return float(thresholds[np.argmax(accepted_right - accepted_wrong)])


def shown(estimate: Estimate, style: str) -> str:
    return f"{estimate.value[0]:{style}} [{estimate.low[0]:{style}}, {estimate.high[0]:{style}}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="replies with marked spans")
    parser.add_argument("--passages", type=int, default=28)
    parser.add_argument("--reader", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()

    questions = al.load_questions(options.file)
    passages = random.Random(0).sample(sorted({question.context for question in questions}), options.passages)
    lens = al.Lens.load(options.reader)
    replies = lens.answer([question for question in questions if question.context in passages])
    sentences = replies.segments("sentences")
    scores = supports(sentences, Path("runs/entailment-scores.json"))
    score_of = dict(zip((sentence.id for sentence in sentences), scores, strict=True))
    sentences = sentences.without(lambda each: "too long for the judge" if np.isnan(score_of[each.id]) else None)
    scores = scores[~np.isnan(scores)]
    is_right = np.array([sentence.grade == al.Grade.CORRECT for sentence in sentences])
    print(f"{sentences}, in {len(replies)} replies to {len(passages)} passages")

    # The people's labels reach the detector only through these five thresholds.
    groups = related_groups([sentence.question for sentence in sentences])
    folds = assign_folds(groups, 5, seed=0)
    thresholds = np.array([best_threshold(scores[folds != fold], is_right[folds != fold]) for fold in range(5)])
    is_accepted = scores >= thresholds[folds]
    bootstrap = Bootstrap(groups, seed=0)
    agrees = 100.0 * (is_accepted == is_right)[:, None]
    print(f"Thresholds {thresholds.round(3)}; on all passages {best_threshold(scores, is_right):.3f}")
    print(f"The judge's AUC: {shown(bootstrap.auc(scores[:, None], is_right, folds), '.3f')}")
    for name, rows in (("right", is_right), ("wrong", ~is_right)):
        print(f"It agrees on {shown(bootstrap.rate(agrees, rows[:, None]), '.1f')}% of {rows.sum()} {name} sentences")

    verdict_of = dict(zip((sentence.id for sentence in sentences), is_accepted, strict=True))
    unlabelled = [replace(each, question=replace(each.question, wrong_spans=None)) for each in sentences]
    judged = al.Answers(tuple(unlabelled)).regrade(al.batch_grader(lambda batch: [verdict_of[a.id] for a in batch]))
    held_out = al.analyses.token_detection(lens, judged).token_detection_scores.query("level == 'segments'")
    for method, rows in held_out.groupby("method", sort=False):
        known = rows.set_index("id").reindex([sentence.id for sentence in sentences])
        has_score = known["probability"].notna().to_numpy()
        known = known[has_score]
        auc = Bootstrap(groups[has_score], seed=0).auc(
            known[["probability"]].to_numpy(), is_right[has_score], known["fold"].to_numpy()
        )
        print(
            f"Fitted to the judge's labels, {method} has an AUC of {shown(auc, '.3f')} on {len(known)} of the people's"
        )


if __name__ == "__main__":
    main()
