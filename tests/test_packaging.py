import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_library_and_nothing_else(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    sources = (path for path in (ROOT / "anchor_lens").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {name for name in names if ".dist-info/" not in name} == {p.relative_to(ROOT).as_posix() for p in sources}
    for needed in (
        "py.typed",
        "templates/report.html",
        "builtin/geography.jsonl",
        "geography-lists.jsonl.gz",
        "LICENSE",
    ):
        assert any(name.endswith(needed) for name in names)


def test_the_citation_names_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == project["version"]
