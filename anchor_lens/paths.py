"""Short names for local paths, which stand in their place in whatever people share."""

import re
from collections.abc import Iterable
from pathlib import Path

# An absolute path starts with /, ~/, a drive such as C:\, or the \\ of a network share.
_ROOT = r"(?:~?/|[A-Za-z]:[\\/]|\\\\)"
_PART = r"""[^\s/\\'"`(),;]+"""
# Within quotation marks a path may hold spaces.
_QUOTED_PATH = rf"""(?<=['"]){_ROOT}[^'"\n]*[/\\][^'"\n]+(?=['"])"""
# A path needs two parts, or "/think" would be one. A full stop or colon at its end belongs to the sentence.
_BARE_PATH = rf"(?<![\w/\\.~<]){_ROOT}{_PART}(?:[/\\]+{_PART})+(?<![.:])"
_ABSOLUTE = re.compile(f"{_QUOTED_PATH}|{_BARE_PATH}")
_HOMES = ("home", "users")


def is_absolute(name: str) -> bool:
    """Return whether a name is a path that starts outside the working folder: at a root, at `~` or at `..`."""
    return bool(re.match(rf"{_ROOT}|~|\.\.", name))


def is_path(name: str) -> bool:
    """Return whether a name is certainly a path. `org/model` is not, since it may be a name on the hub."""
    return is_absolute(name) or name.startswith("./") or name.rstrip("/").count("/") > 1


def paths_in(text: str) -> list[str]:
    return _ABSOLUTE.findall(text)


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its last part.

    Paths with the same last part are told apart by the nearest folder that differs, or else by a number. So
    `/runs/a/final` and `/runs/b/final` become `final (a)` and `final (b)`.
    """
    by_last_part: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        parts = _public_parts(path)
        last_part = parts[-1] if parts else "home"
        by_last_part.setdefault(last_part, []).append(path)

    names: dict[str, str] = {}
    for last_part, namesakes in by_last_part.items():
        if len(namesakes) == 1:
            names[namesakes[0]] = last_part
            continue
        for path, mark in zip(namesakes, _distinguishing_marks(namesakes), strict=True):
            names[path] = f"{last_part} ({mark})"
    return names


def _public_parts(path: str) -> list[str]:
    """Return a path's parts below any home folder, whose name is a user's. `/home/ada/runs/a` gives `runs`, `a`."""
    home = str(Path.home())
    below_home = path.removeprefix(home) if path.startswith(f"{home}/") else path
    parts = [part for part in re.split(r"[/\\]+", below_home) if part not in ("", ".", "..", "~")]
    # The path may lie in another user's home, or come from another computer.
    home_indices = [index for index, part in enumerate(parts[:-1]) if part.lower() in _HOMES]
    if not home_indices:
        return parts
    user_name_index = home_indices[-1] + 1
    return parts[user_name_index + 1 :]


def _distinguishing_marks(paths: list[str]) -> list[str]:
    """Return each path's folder at the nearest level at which all differ, or else its number in sorted order."""
    nearest_first = [reversed(_public_parts(path)[:-1]) for path in paths]
    for folders in zip(*nearest_first, strict=False):
        if len(set(folders)) == len(paths):
            return list(folders)
    return [str(sorted(paths).index(path) + 1) for path in paths]


class Shortener:
    """Replaces paths in texts, the same way in all of them.

    Args:
        texts: Every text that will be shortened.
        names: Whole names, such as those of models. One that is a path is recognised even with spaces in it.
    """

    def __init__(self, texts: Iterable[str], names: Iterable[str] = ()) -> None:
        given_names = set(names)
        named_paths = sorted(filter(is_path, given_names))
        # The named paths are blanked out first, or the start of one with spaces would be found as another path.
        named_pattern = _any_of(named_paths)
        other_paths = [path for text in texts for path in paths_in(named_pattern.sub(" ", text))]
        self._names = short_names([*named_paths, *other_paths])
        for path, short in self._names.items():
            if short in given_names:  # a name that is no path stays as it is, so the path must differ from it
                folders = _public_parts(path)[:-1]
                mark = folders[-1] if folders else "elsewhere"
                self._names[path] = f"{short} ({mark})"
        self._pattern = _any_of(self._names)

    def __bool__(self) -> bool:
        """Return whether the texts had any path to shorten."""
        return bool(self._names)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda path: self._names[path[0]], text)


def _any_of(paths: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of these paths, but not as a part of a longer path."""
    longest_first = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    if not longest_first:
        return re.compile("(?!)")  # this matches nothing
    return re.compile(rf"(?<![\w/])(?:{longest_first})(?![\w/-])")


def without_paths(text: str) -> str:
    """Shorten the paths in one text, which may itself be a path with spaces in it."""
    names = [text] if is_absolute(text) else []
    shorten = Shortener([text], names)
    return shorten(text)
