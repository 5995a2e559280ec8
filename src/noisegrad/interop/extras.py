"""Turn a missing optional framework into an error that gives the install command."""

from collections.abc import Iterator
from contextlib import contextmanager

from noisegrad.errors import NoisegradError


class MissingExtraError(NoisegradError, ImportError):
    """An optional framework is not installed."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wrap the imports that the extra `name` provides: `with extra("torch"): import torch`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {error.name!r}, which is not installed. "
            f'In your clone of noisegrad, run: pip install ".[{name}]"'
        ) from None
