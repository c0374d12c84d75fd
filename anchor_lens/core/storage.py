"""Writing an analysis and its shards as files. `runs/stored_analysis.py` and `runs/work.py` read them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from anchor_lens.core.arrays import whole
from anchor_lens.core.shards import Shard
from anchor_lens.data.answers import write_answers
from anchor_lens.data.prompts import as_record
from anchor_lens.results.frames import write_tables
from anchor_lens.results.tables import tables_of
from anchor_lens.store import write_arrays

if TYPE_CHECKING:
    from anchor_lens.core.result import PathwayResult

PROBES_FILE = "probes.safetensors"
SETTINGS_FILE = "settings.json"
ACTIVATIONS_FILE = "activations.safetensors"


def write_pathways(result: "PathwayResult", folder: Path) -> None:
    """A classifier that is not linear is never stored. Its features are, so that it can be fitted again."""
    write_tables(tables_of(result), folder)
    write_answers(result.examples, folder)
    arrays = {
        "layers": np.array(result.layers),
        "folds": result.probes._folds,
        "clean": result.clean,
        "knocked_out": result.knocked_out,
        "reference": result.probes._signature.activations,
        "later_layer": np.array([result._later_layer]),
    }
    if result._features:
        arrays["features"] = np.stack([result._features(index) for index in range(len(result.layers))])
    else:
        by_layer = [[probe.coefficients for probe in result.probes._of(layer)] for layer in result.layers]
        terms = np.stack(by_layer, axis=1)
        arrays |= {"weights": terms[..., :-1], "intercepts": terms[..., -1]}
    write_arrays(arrays, folder / PROBES_FILE)
    about = {"measure": as_record(result.settings), "probes": result._probe_record, "n_layers": result.probes._n_layers}
    (folder / SETTINGS_FILE).write_text(json.dumps(about, indent=1))


def write_shard(shard: Shard, folder: Path) -> None:
    write_answers(shard.answers, folder)
    write_arrays({name: whole(array) for name, array in shard.arrays.items()}, folder / ACTIVATIONS_FILE)
