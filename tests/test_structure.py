"""What import-linter and ruff cannot see of the package's structure and style."""

import ast
import re
from pathlib import Path

import pytest

import anchor_lens as al
from anchor_lens.model.runner import Runner

ROOT = Path(al.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in sorted(ROOT.rglob("*.py"))}


def places(is_fault, trees=TREES):
    return [f"{path}:{node.lineno}" for path, tree in trees.items() for node in ast.walk(tree) if is_fault(node)]


def test_only_the_model_package_uses_private_names_of_a_lens(lens):
    names = {*dir(al.Lens), *vars(lens), *dir(Runner), *vars(lens.runner)}
    private = {name for name in names if re.match("_[a-z]", name)}

    def is_fault(node):
        if not isinstance(node, ast.Attribute) or node.attr not in private:
            return False
        return re.search("lens|runner|cached", ast.unparse(node.value))

    assert places(is_fault, {"made up": ast.parse("lens.runner._checked")}) == ["made up:1"]
    assert places(is_fault, {path: tree for path, tree in TREES.items() if path.parts[0] != "model"}) == []


def is_several_assignments(node):
    if isinstance(node, ast.Assign):
        return len(node.targets) > 1 or all(isinstance(side, ast.Tuple) for side in (node.targets[0], node.value))
    return isinstance(node, ast.NamedExpr)


@pytest.mark.parametrize("line", ["a, b = 1, 2", "a = b = 1", "print(a := 1)"])
def test_the_rule_of_one_assignment_catches(line):
    assert places(is_several_assignments, {"made up": ast.parse(line)}) == ["made up:1"]


def test_a_line_has_one_assignment():
    assert places(is_several_assignments) == []


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT.parent / "docs/architecture.md").read_text())
    assert len(named) > 30
    assert [name for name in named if not ((ROOT / name).exists() or (ROOT.parent / name).exists())] == []
