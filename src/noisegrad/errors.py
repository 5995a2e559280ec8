"""The errors that bad input raises. The CLI shows their message without a traceback."""

import difflib
from collections.abc import Iterable


class NoisegradError(ValueError):
    """Input that noisegrad cannot use. The message names the cause and what would work."""


class TooLargeError(NoisegradError, MemoryError):
    """A job past a limit of size, refused before its memory is allocated."""


def unknown(what: str, name: object, choices: Iterable[str]) -> NoisegradError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    choices = list(choices)
    near = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return NoisegradError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")
