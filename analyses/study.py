"""What the scripts of the reference study share: their flags, and a run folder for each model."""

import argparse
import inspect
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pandas as pd

import anchor_lens as al

BENCHMARKS = ["popqa", "triviaqa", "hotpotqa", "nq"]
IN_SENTENCES = ["popqa", "triviaqa"]
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "allenai/OLMo-2-0425-1B-Instruct"
PLAN = {MEDIUM: BENCHMARKS, LARGE: BENCHMARKS, "ibm-granite/granite-4.0-350m": ["popqa"]}
# On a processor, these cells take too long at full size.
HALVED = {(LARGE, name) for name in ("triviaqa", "hotpotqa", "nq")}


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
        limit = options.limit // 2 if (model, name) in HALVED else options.limit
        shared = {"limit": limit, "dtype": "bfloat16"}  # the published study's precision
        al.run(model, source, out=folder, **shared | popular | settings | options.further)
    stored, names = al.load_run(folder), [Path(name).stem for name in datasets]
    tables = {field.name: getattr(stored, field.name) for field in fields(al.Results)}
    # In the order asked for, so that a dataset has the same colour and place however the folder was filled.
    return al.Results(**{key: pd.concat(t[t["dataset"] == n] for n in names) for key, t in tables.items() if len(t)})


def plan(options: argparse.Namespace) -> dict[str, list[str]]:
    """The datasets of each model."""
    models = dict.fromkeys(options.model, BENCHMARKS) if options.model else PLAN
    return {model: options.data or datasets for model, datasets in models.items()}


def reference_runs(options: argparse.Namespace) -> list[al.Results]:
    return [run(options, model, datasets) for model, datasets in plan(options).items()]


def in_sentences(options: argparse.Namespace, model: str, datasets: list[str], **settings) -> al.Results:
    """The published setting. Its replies are long and its probe slow, so it has half the questions and fewer layers."""
    layers = range(1, 32, 3) if model == MEDIUM else None
    sized = {"limit": options.limit // 2, "layers": layers}
    return run(options, model, datasets, "-sentences", preset="sentences", **sized | settings)


def refitted(
    options: argparse.Namespace, model: str, dataset: str, suffix: str = "", every: int = 1, **probe
) -> al.Results:
    """A finished run's activations under another probe, at every so many of its layers."""
    stored = al.load_run(options.work / (Path(model).name + suffix))
    layers = stored.pathways(dataset=Path(dataset).stem).layers
    return stored.pathways(dataset=Path(dataset).stem, layers=layers[every // 2 :: every] or layers, **probe)


def publish(results: list[al.Results], folder: Path, figures: list[str]) -> None:
    """These figures, with the tables that hold no question."""
    al.figures.save(results, folder, only=figures)
    for table in ("overview", "claims", "gaps"):
        rows = pd.concat(getattr(result, table) for result in results)
        rows.to_csv(folder / f"{table}.csv", index=False, float_format="%.4g")


def publish_by_dataset(results: list[al.Results], folder: Path, measure: str) -> None:
    """A figure with a panel for each model and dataset, where the paper's layout puts sixteen lines in one."""
    (folder / "by_dataset").mkdir(parents=True, exist_ok=True)
    al.figures.chart(results, measure, by_dataset=True).savefig(folder / "by_dataset" / f"{measure}.png", dpi=150)
