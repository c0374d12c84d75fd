"""What the scripts of the reference study share: their flags, and a run folder for each model."""

import argparse
import inspect
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pandas as pd

import anchor_lens as al

BENCHMARKS = ["popqa", "triviaqa", "hotpotqa", "nq"]
SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))


def parse(description: str, out: str, limit: int = 1000, work: str = "runs/study") -> argparse.Namespace:
    epilog = "Other flags, such as --device cuda or --chat, become arguments of al.run."
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False, epilog=epilog)
    parser.add_argument("--model", action="append", help="such as meta-llama/Llama-3.2-1B; repeatable")
    parser.add_argument("--data", action="append", help="repeatable")
    parser.add_argument("--data-folder", type=Path, help="read NAME.jsonl from here in place of the hub")
    parser.add_argument("--limit", type=int, default=limit)
    parser.add_argument("--popqa-share", type=float, default=0.25, help="1 for all of PopQA, as published")
    parser.add_argument("--work", type=Path, default=Path(work))
    parser.add_argument("--out", type=Path, default=Path(out))
    own = set(vars(parser.parse_args([]))) | {"models", "hooks", "columns"}
    further = [p for p in inspect.signature(al.run).parameters.values() if p.name not in own]
    for parameter in further:
        kinds = get_args(parameter.annotation) or (parameter.annotation,)
        kind = next((kind for kind in (str, int, float) if kind in kinds), str)
        how = {"action": "store_true"} if bool in kinds else {"type": kind}
        parser.add_argument(f"--{parameter.name.replace('_', '-')}", default=None, help=argparse.SUPPRESS, **how)
    options = parser.parse_args()
    options.further = {p.name: value for p in further if (value := getattr(options, p.name)) is not None}
    return options


def run(options: argparse.Namespace, model: str, datasets: list[str], suffix: str = "", **settings) -> al.Results:
    """These datasets' results. Whatever the model's folder already holds is not computed again."""
    folder = options.work / (Path(model).name + suffix)
    for name in datasets:
        source = options.data_folder / f"{name}.jsonl" if options.data_folder and name in BENCHMARKS else name
        # Small models get too few of PopQA's obscure subjects right to fit a probe.
        popular = {"most_popular": options.popqa_share} if name == "popqa" else {}
        al.run(model, source, limit=options.limit, out=folder, **popular | settings | options.further)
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
