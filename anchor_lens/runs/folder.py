"""A run's folder as a user opens it. Its tables are put together from the stages that `run.json` names."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.probes.probe import UNSAID
from anchor_lens.results.detector_copies import DESCRIPTION, DETECTORS_FOLDER
from anchor_lens.results.frames import TABLES_FOLDER, require_tables
from anchor_lens.results.manifest import PATHWAYS, RESULTS, Manifest, read_manifest, slug
from anchor_lens.results.saving import AnalysisToSave, ToSave
from anchor_lens.results.tables import Results, combine, noted, read_results, tables_of
from anchor_lens.rules import as_methods
from anchor_lens.written import damage, publishing

if TYPE_CHECKING:
    from anchor_lens.core.result import PathwayResult

MIXED_RULES = (
    "This run was begun by anchor-lens 0.1.0 and extended by 0.2.0, which found a question's key words by another "
    "rule, "
    "so its curves may hold both. Run it again before you rely on questions that name no subject."
)


def cells_in(results: Results) -> list[tuple[str, str]]:
    return [(row["model"], row["dataset"]) for row in results.overview.to_dict("records")]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Run(Results):
    """The tables of every model and dataset in a run's folder. `al.run` and `al.load_run` give one."""

    folder: Path
    manifest: dict[str, Any]
    """The contents of `run.json`: settings, model revisions, and the versions of the libraries and the rules."""

    def _methods(self) -> dict[str, object]:
        analysis = {name: value for name, value in self.manifest["analysis"].items() if name != "anchor_lens"}
        return {**UNSAID, **self.manifest["settings"], **analysis, **as_methods(self.manifest["rules"])}

    def _tables_to_word(self) -> dict[str, pd.DataFrame]:
        """Earlier formats have the span that was cut only among their settings."""
        tables = tables_of(self)
        keys = self.manifest["settings"].get("keys")
        if isinstance(keys, str) and "keys" not in self.overview:
            tables["overview"] = self.overview.assign(keys=keys)
        return tables

    def named(self, name: str) -> Results:  # type: ignore[override]
        """Give the run's tables the name that figures shall show.

        Args:
            name: What takes the dataset's place in every table. Of several datasets, each is put after it.

        Returns:
            The tables alone, since the folder keeps its own names. `run.pathways().named(name)` has the probes too.
        """
        return Results(**tables_of(self)).named(name)

    def pathways(
        self,
        model: str | None = None,
        dataset: str | None = None,
        *,
        probe: Any = None,
        balance: bool | None = None,
        layers: Iterable[int] | int | None = None,
    ) -> "PathwayResult":
        """Bring one pathway analysis back to life, for further hooks and experiments. The model does not run.

        Args:
            model: Which of the run's models, if it has several. The last part of its name will do.
            dataset: Which of its datasets, if it has several.
            probe: Another kind of probe, which is fitted to the stored activations; or the run's own classifier,
                if that was not linear and so was not stored.
            balance: Whether both classes count equally in the fit; by default as in the run.
            layers: Fit and test again on only these of the run's layers, which spares time with a slow probe.

        Returns:
            What `al.analyses.pathways` would: the tables, the answers with their ids, the probes and the split.
        """
        from anchor_lens.runs.stored_analysis import reopen  # it loads torch, which opening a run's tables does not

        manifest = Manifest.model_validate(self.manifest)
        if not manifest.has_probes:
            raise AnchorLensError(f"{self.folder} holds accuracy and refusals alone; run it without the preset.")
        cells = manifest.cells
        named = [c for c in cells if c.model == model] or [
            c for c in cells if not model or slug(model) == slug(c.model)
        ]
        chosen = [cell for cell in named if dataset in (None, cell.dataset)]
        if len(chosen) != 1:
            held = "; ".join(f"{cell.model} on {cell.dataset}" for cell in cells) or "none"
            raise AnchorLensError(f"Choose one pathway analysis with model= and dataset=; {self.folder} has {held}.")
        (cell,) = chosen
        if (cell.model, cell.dataset) not in cells_in(self):
            raise AnchorLensError(f"{cell} is unfinished; repeat the run's command.")
        changes = {name: value for name, value in (("probe", probe), ("balance", balance)) if value is not None}
        return reopen(self.folder, cell, manifest, self.answers, changes, layers)

    def _to_save(self) -> ToSave:
        from anchor_lens.detection.token_detector import load_either
        from anchor_lens.runs.stored_analysis import has_probes, pathways_stage, read_pathways

        manifest = Manifest.model_validate(self.manifest)
        if manifest.saves and read_manifest(self.folder).saves != manifest.saves:
            raise AnchorLensError(f"{self.folder} has been saved again since it was loaded; load it anew.")
        analyses: list[AnalysisToSave] = []
        for cell in manifest.cells:
            stage = pathways_stage(self.folder, cell, manifest)
            if has_probes(stage):
                analyses += read_pathways(self.folder, cell, manifest)._to_save().analyses
            elif damage(stage) and (manifest.is_earlier_format or PATHWAYS in cell.stages):
                message = (
                    f"{self.folder} no longer holds the probes and answers of {cell}, so only its tables are saved."
                )
                warnings.warn(message, AnchorLensWarning, stacklevel=3)
        descriptions = sorted(self.folder.glob(f"{DETECTORS_FOLDER}/*/{DESCRIPTION}"))
        detectors = [load_either(path.parent)._to_save() for path in descriptions]
        return ToSave(tables_of(self), analyses, detectors, run_manifest=self.manifest)


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Open a stored run. No model is needed.

    Args:
        folder: What `al.run`, `anchor-lens run` or a result's `save` wrote.

    Returns:
        Its tables. `pathways()` gives the answers and probes as well.
    """
    folder = Path(folder).expanduser()
    manifest = read_manifest(folder)
    run = Run(**tables_of(_best_tables(folder, manifest)), folder=folder, manifest=manifest.model_dump())
    cautions = [MIXED_RULES] if manifest.mixes_rules else []
    for cell in manifest.cells:
        if not cell.stages and (cell.model, cell.dataset) not in cells_in(run):
            cautions.append(f"{cell} is unfinished, and missing from these tables.")
    for caution in cautions:
        warnings.warn(caution, AnchorLensWarning, stacklevel=2)
    return run


def _best_tables(folder: Path, manifest: Manifest) -> Results:
    """An earlier format has only tables/, and so has a copy of a run that was made to be shared."""
    stages = shown_stages(folder, manifest)
    broken = damaged_file(stages)
    if stages and not broken:
        return assemble(folder, manifest)
    if broken and (folder / RESULTS).exists():
        if damage(folder / TABLES_FOLDER):
            raise AnchorLensError(f"{broken} is damaged; repeat the run's command to compute it again.")
        message = f"{broken} is damaged or missing, so the tables are those that the last command wrote."
        warnings.warn(message, AnchorLensWarning, stacklevel=3)
    require_tables(folder / TABLES_FOLDER)
    return read_results(folder / TABLES_FOLDER)


def shown_stages(folder: Path, manifest: Manifest) -> list[Path]:
    """The stages that the run's tables are built from."""
    if manifest.saves:
        return [manifest.saved_tables(folder)]
    return [cell.stage(folder, name) for cell in manifest.cells for name in cell.stages.values()]


def damaged_file(stages: Iterable[Path]) -> Path | None:
    for stage in stages:
        name = damage(stage)
        if name:
            return stage / name
    return None


def assemble(folder: Path, manifest: Manifest) -> Results:
    """The run's tables, from stages that are whole."""
    return combine([*map(read_results, shown_stages(folder, manifest)), *_omissions(manifest)])


def write_run_tables(folder: Path, manifest: Manifest) -> Results:
    results = assemble(folder, manifest)
    with publishing(folder / TABLES_FOLDER) as draft:
        results._write(draft)
    return results


def _omissions(manifest: Manifest) -> Iterator[Results]:
    for cell in manifest.cells:
        notes = [
            f"{name} is left out: it has not finished with the present questions, code, grader and probes."
            for name in cell.left_out
        ]
        if cell.sample and cell.sample != manifest.datasets[cell.dataset].fingerprint:
            notes.append(f"This model has only an earlier, smaller sample of {cell.dataset}.")
        yield noted(notes, cell.model, cell.dataset)
