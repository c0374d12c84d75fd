"""The errors and the warning that anchor-lens raises on purpose."""


class AnchorLensError(ValueError):
    """Input that cannot be used. The message is one sentence, meant for the user."""


class AnchorLensWarning(UserWarning):
    """Work goes on, but in a way that the user should know about."""


class UndefinedError(AnchorLensError):
    """The input is well formed, but too thin for the analysis to mean anything."""


def argument(name: str, value: object = ...) -> str:
    """Name an argument in a message, as Python spells it. The command line shows the flag in its place.

    So `encoding='cp1250'` becomes `--encoding cp1250`, and `columns={'gold': 'a'}` becomes `--column gold=a`.
    """
    return f"`{name}=`" if value is ... else f"`{name}={value!r}`"


def first_cause(error: BaseException) -> str:
    """Shorten another library's error to part of a sentence: its first line, and the next if that is a heading."""
    message = str(getattr(error, "strerror", None) or error)
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    starts_with_heading = lines[0].endswith(":")
    cause = " ".join(lines[:2]) if starts_with_heading else lines[0]
    return cause.rstrip(".")


def check_name(name: object) -> str:
    """Return a name that a user gave for figures to show."""
    if not isinstance(name, str) or not name.strip():
        raise AnchorLensError(f"A name must be some text, not {name!r}.")
    return name
