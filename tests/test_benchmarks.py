"""The benchmarks still run. Their figures are not judged here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import tour

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def python(*arguments):
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "benchmarks", ROOT / "benchmarks/speed")))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_benchmark_imports():
    names = sorted(path.stem for path in ROOT.glob("benchmarks/**/*.py"))
    assert python("-c", f"import {', '.join(names)}; print(compare.__name__)") == "compare\n"


def test_the_gpu_check_prints_its_table():
    options = ["--device", "cpu", "--family", "llama", "--shape", "tiny", "--questions", 24]
    rows = [line.split("|") for line in python("benchmarks/speed/gpu_check.py", *options).splitlines()[4:]]
    assert [row[1].strip() for row in rows] == ["The self-check", *tour.STOPS, "Speed, shaped like tiny"]
    assert {row[3].strip() for row in rows} == {"holds"}


def test_the_segments_benchmark_runs(zoo):
    printed = python("benchmarks/speed/segments.py", zoo.folder("llama"), "--replies", 10, "--rounds", 1, "--sizes", 10)
    assert "their 80 segments" in printed and "10 replies: " in printed


def test_the_benchmark_of_watching_runs(zoo):
    printed = python("benchmarks/speed/watching.py", zoo.folder("llama"), "--reply", 5, "--lengths", 60, 120)
    assert "times as long as plain transformers" in printed and "At token 120: " in printed
