"""Stop a reply as soon as a detector doubts it, and draw what that buys beside two other ways to stop."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import anchor_lens as al

lens = al.Lens.load("HuggingFaceTB/SmolLM2-360M-Instruct")
questions = al.load_questions("geography", limit=500)
tested = questions[::3]
subjects = {question.subject for question in tested}
answers = lens.answer([question for question in questions if question.subject not in subjects])
whole = answers.segments(lambda answer: [(0, len(answer.text))])  # a short answer is right or wrong as a whole
detector = al.analyses.token_detection(lens, whole).detector

# A reply is kept if its most doubtful token stays above the threshold, so replies that ran on show every threshold.
ran_on = lens.answer(tested).without(lambda answer: answer.grade not in ("correct", "incorrect") and str(answer.grade))
lowest = pd.DataFrame(
    {
        "Our detector": detector.score(lens, ran_on).groupby("id")["probability"].min(),
        "Token probability": {answer.id: np.exp(min(answer.logprobs)) for answer in ran_on},
    }
)
is_right = pd.Series({answer.id: 100.0 * (answer.grade == "correct") for answer in ran_on})
curves = pd.DataFrame(
    {name: is_right[each.sort_values().index[::-1]].expanding(20).mean().array for name, each in lowest.items()}
)
curves = curves.assign(**{"Control: at random": is_right.mean()}).set_axis(100 * (curves.index + 1) / len(curves))
ax = curves.plot(style=["-", "--", ":"], color=["C0", "C1", "grey"], figsize=(5, 3.3))
ax.set(xlabel="Replies kept (%)", ylabel="Their accuracy (%)")

live = detector.answer(lens, [answer.question for answer in ran_on], stop_below=0.5)
kept = [answer.grade == "correct" for answer in live if answer.grade != "stopped"]
ax.plot(100 * len(kept) / len(live), 100 * np.mean(kept), "o", color="C0", label="Stopped live, below 0.5")
ax.legend(frameon=False)

Path("runs/monitor").mkdir(parents=True, exist_ok=True)
plt.savefig("runs/monitor/monitor.png", dpi=150, bbox_inches="tight")
curves.to_csv("runs/monitor/monitor.csv", index_label="kept")
print(ran_on, live, "As many kept in each way:", curves.iloc[max(0, len(kept) - 1)].round(1).to_string(), sep="\n")
