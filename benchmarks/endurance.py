"""Whole commands under strain.

`python benchmarks/endurance.py scale FLAGS...` compares a run with one ten times as large.
`python benchmarks/endurance.py kill FLAGS...` kills a run at ten random moments, resuming it each time.
FLAGS go to `anchor-lens run`.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import anchor_lens as al

KILLS = 10


def start(flags: list[str], out: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "anchor_lens", "run", *flags, "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def complete(flags: list[str], out: Path) -> tuple[float, float]:
    """The seconds and the peak gigabytes that a run takes."""
    started = time.perf_counter()
    _, status, usage = os.wait4(start(flags, out).pid, 0)
    if status:
        raise SystemExit("The run failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def scale(flags: list[str], folder: Path, base: int) -> None:
    small, large = (complete([*flags, "--limit", str(n)], folder / str(n)) for n in (base, 10 * base))
    for n, (seconds, memory) in ((base, small), (10 * base, large)):
        print(f"{n} questions: {seconds:.0f} s, {memory:.2f} GB")
    print(
        f"ten times the questions: {large[0] / small[0]:.1f} times as long, {large[1] / small[1]:.2f} times the memory"
    )


def kill(flags: list[str], folder: Path) -> None:
    unbroken = folder / "unbroken"
    broken = folder / "broken"
    chance = random.Random(0)
    complete(flags, unbroken)
    working = max(p.stat().st_mtime for p in unbroken.rglob("*")) - min(p.stat().st_mtime for p in unbroken.rglob("*"))
    kills = 0
    while kills < KILLS:
        started = time.time()
        process = start(flags, broken)
        # The clock starts at the first write, or every kill would land in the imports.
        while process.poll() is None and not last_write(broken) > started:
            time.sleep(0.02)
        time.sleep(chance.uniform(0, 0.05 * working))
        if process.poll() is None:
            process.kill()
            kills += 1
            stages = [*broken.glob("work/*/shards/*/checksums.json"), *broken.glob("results/*/*/checksums.json")]
            print(f"killed with {len(stages)} stages on disk", flush=True)
        process.wait()
    complete(flags, broken)

    one = al.load_run(unbroken)
    other = al.load_run(broken)
    keys = ["model", "dataset", "id"]
    same = one.answers[[*keys, "text", "grade"]].equals(other.answers[[*keys, "text", "grade"]])
    same &= one.effects[[*keys, "layer", "condition"]].equals(other.effects[[*keys, "layer", "condition"]])
    error = np.abs(one.effects[["p_clean", "p"]] - other.effects[["p_clean", "p"]]).max(axis=None)
    print(f"same answers, grades and rows: {same}; largest difference in a score: {error:.0e}")
    if not same or error > 1e-4:
        raise SystemExit("The resumed run differs.")


def last_write(folder: Path) -> float:
    try:
        return max((path.stat().st_mtime for path in folder.glob("**/*") if path.name != ".lock"), default=0)
    except FileNotFoundError:  # a draft was renamed under our feet
        return time.time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("trial", choices=["scale", "kill"])
    parser.add_argument("--base", type=int, default=160, help="the smaller run's questions, for scale")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.trial == "scale":
            scale(flags, Path(folder), options.base)
        else:
            kill(flags, Path(folder))


if __name__ == "__main__":
    main()
