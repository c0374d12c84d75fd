"""The errors and the warning that anchor-lens raises on purpose."""


class AnchorLensError(ValueError):
    """Input that cannot be used. The message is one sentence, meant for the user."""


class AnchorLensWarning(UserWarning):
    """Work goes on, but in a way that the user should know about."""


class UndefinedError(AnchorLensError):
    """The input is well formed, but too thin for the analysis to mean anything."""
