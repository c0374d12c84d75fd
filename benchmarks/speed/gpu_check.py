"""What holds on this machine's GPUs, as one table. It uses random weights and downloads nothing: `make gpu-check`.

1. Tiny models go through the public interface on the device, and on two GPUs if there are two. Each result must be
   what the processor gives.
2. The tests run that hold the device to plain `transformers`, and those that only a GPU can run.
3. The speed benchmark runs on models of real shapes.

Each row is printed as soon as it is known. The exit status is 1 if any row fails.
"""

import argparse
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import shapes
import torch
import transformers

import anchor_lens as al
from anchor_lens.errors import first_cause
from anchor_lens.model.memory import is_out_of_memory, release_memory
from tests.support import tiny, tour
from tests.support.devices import on_two_gpus

Check = tuple[str, str, Callable[[], tuple[bool, str]]]
"""What is checked, where, and a function that says whether it holds and what was measured."""

ROW = "| {:<48} | {:<16} | {:<7} | {}"
TOLERANCE = 1e-3
TESTS = {
    "Parity with plain transformers": ["tests/model/test_parity.py", "-k", "not real_models and not pythia"],
    "Hooks against plain transformers": ["tests/hooks"],
    "TF32, running out of memory, and training": ["tests/model/test_gpu.py"],
}


def interface_checks(family: str, device: str, folder: Path) -> Iterator[Check]:
    tiny.save_model(tiny.CONFIGS[family](), tiny.train_tokenizer(), folder)
    on_processor = al.Lens.load(folder, device="cpu")
    answers = on_processor.answer(tiny.answered_questions(24))
    loaders = {device: lambda: al.Lens.load(folder, device=device)}
    if device.startswith("cuda") and torch.cuda.device_count() > 1:
        loaders["two GPUs"] = lambda: al.Lens(on_two_gpus(transformers.AutoModelForCausalLM.from_pretrained(folder)))

    def self_check(load: Callable[[], al.Lens]) -> tuple[bool, str]:
        check = load().check()
        return not check.notes, " ".join([f"{check.engine}, within {check.error:.0e} of a plain pass", *check.notes])

    def compared(load: Callable[[], al.Lens], visit: Callable) -> tuple[bool, str]:
        difference = tour.difference(visit(load(), answers), visit(on_processor, answers))
        return difference < TOLERANCE, f"within {difference:.0e} of the processor"

    for place, load in loaders.items():
        yield "The self-check", f"{family}, {place}", partial(self_check, load)
        for stop, visit in tour.STOPS.items():
            yield stop, f"{family}, {place}", partial(compared, load, visit)


def run_tests(arguments: list[str]) -> tuple[bool, str]:
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=no", *arguments], capture_output=True, text=True)
    *lines, counts = done.stdout.strip().splitlines()
    failed = [line.split()[1].rpartition("::")[2] for line in lines if line.startswith(("FAILED", "ERROR"))]
    return done.returncode == 0, "; ".join([counts, *failed])


def speed(shape: str, device: str, n_questions: int) -> tuple[bool, str]:
    """It holds if both sides compute the same. How much faster ours is, the reader judges."""
    timing = shapes.time_shape(shape, device, n_questions)
    tolerance = 1e-4 if shapes.SHAPES[shape][1] == torch.float32 else 5e-2
    return timing.error <= tolerance, (
        f"{timing.milliseconds:.1f} ms a question, and the batched script takes {timing.ratio:.2f} times as long; "
        f"{timing.same_share:.0%} of answers are the same, within {timing.error:.0e}"
    )


def all_checks(options: argparse.Namespace, folder: Path) -> Iterator[Check]:
    for family in options.family or ["llama", "gpt2"]:
        yield from interface_checks(family, options.device, folder / family)
    if options.device == "cuda":  # the tests choose the default GPU for themselves
        for name, arguments in TESTS.items():
            yield name, options.device, partial(run_tests, arguments)
    for shape in options.shape or ["SmolLM2-135M", "Llama-3-8B"]:
        yield f"Speed, shaped like {shape}", options.device, partial(speed, shape, options.device, options.questions)


def outcome(check: Callable[[], tuple[bool, str]]) -> tuple[str, str]:
    try:
        holds, measured = check()
    except Exception as error:  # one failure must not hide the other rows
        if is_out_of_memory(error):
            return "not run", "too little memory"
        return "FAILS", f"{type(error).__name__}: {first_cause(error)}"
    return "holds" if holds else "FAILS", measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="mps" if torch.backends.mps.is_available() else "cuda")
    parser.add_argument("--family", action="append", choices=tiny.CONFIGS)
    parser.add_argument("--shape", action="append", choices=shapes.SHAPES)
    parser.add_argument("--questions", type=int, default=192)
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no CUDA device; name another with ARGS='--device NAME'.")
    warnings.simplefilter("ignore", al.AnchorLensWarning)
    transformers.logging.disable_progress_bar()

    hardware = torch.cuda.get_device_name(options.device) if options.device.startswith("cuda") else options.device
    print(f"{hardware}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print(ROW.format("Check", "On", "Result", "Measured"))
    print(ROW.format("-" * 48, "-" * 16, "-" * 7, "-" * 8))
    results = []
    with TemporaryDirectory() as folder:
        for name, place, check in all_checks(options, Path(folder)):
            result, measured = outcome(check)
            print(ROW.format(name, place, result, measured), flush=True)
            results.append(result)
            release_memory()
    sys.exit(1 if "FAILS" in results else 0)


if __name__ == "__main__":
    main()
