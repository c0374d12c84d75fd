"""Finding the built-in experiments. Each is a file in this package that is named after its function."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path

from anchor_lens.core.experiment import Experiment, is_experiment


@cache
def built_in_experiments() -> dict[str, Experiment]:
    experiments = {}
    for file in pkgutil.iter_modules([str(Path(__file__).parent)]):
        namesake = vars(import_module(f"{__package__}.{file.name}")).get(file.name)
        if namesake is not None and is_experiment(namesake):
            experiments[file.name] = namesake
    return experiments
