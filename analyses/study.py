"""What the scripts of the reference study share: their flags, and a run folder for each model."""

import argparse
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd

import anchor_lens as al

BENCHMARKS = ["popqa", "triviaqa", "hotpotqa", "nq"]
SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))


def parse(description: str, out: str, limit: int = 1000, work: str = "runs/study") -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False, epilog="Other flags go to `run`.")
    parser.add_argument("--model", action="append", help="such as meta-llama/Llama-3.2-1B; repeatable")
    parser.add_argument("--data", action="append", help="repeatable")
    parser.add_argument("--data-folder", type=Path, help="read NAME.jsonl from here in place of the hub")
    parser.add_argument("--limit", type=int, default=limit)
    parser.add_argument("--popqa-share", type=float, default=0.25, help="1 for all of PopQA, as published")
    parser.add_argument("--work", type=Path, default=Path(work))
    parser.add_argument("--out", type=Path, default=Path(out))
    options, options.further = parser.parse_known_args()
    return options


def run(options: argparse.Namespace, model: str, datasets: list[str], *flags: str, suffix: str = "") -> al.Results:
    """These datasets' results. Whatever the model's folder already holds is not computed again."""
    folder = options.work / (Path(model).name + suffix)
    # Small models get too few of PopQA's obscure subjects right to fit a probe.
    popular = ["--most-popular", str(options.popqa_share)]
    for group, more in (({"popqa"} & set(datasets), popular), ([d for d in datasets if d != "popqa"], [])):
        if group:
            sources = [word for name in group for word in ("--data", _source(name, options.data_folder))]
            common = ["--model", model, "--limit", str(options.limit), "--out", str(folder), *flags, *options.further]
            if subprocess.run([sys.executable, "-m", "anchor_lens", "run", *sources, *more, *common]).returncode:
                raise SystemExit(1)
    stored, names = al.load_run(folder), [Path(name).stem for name in datasets]
    tables = {field.name: getattr(stored, field.name) for field in fields(al.Results)}
    # In the order asked for, so that a dataset has the same colour and place however the folder was filled.
    return al.Results(**{key: pd.concat(t[t["dataset"] == n] for n in names) for key, t in tables.items() if len(t)})


def reference_runs(options: argparse.Namespace) -> list[al.Results]:
    plan = (
        dict.fromkeys(options.model, BENCHMARKS)
        if options.model
        else {SMALL: BENCHMARKS, MEDIUM: BENCHMARKS, LARGE: ["popqa"]}
    )
    return [run(options, model, options.data or datasets) for model, datasets in plan.items()]


def _source(name: str, folder: Path | None) -> str:
    return str(folder / f"{name}.jsonl") if folder and name in BENCHMARKS else name
