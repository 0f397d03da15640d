"""Reports as HTML pages, and their figures as PNG, PDF or SVG files. This package is private."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.io.atomic import atomic_file


def require_matplotlib(flag: str = "--plots") -> None:
    """Call this before importing `pictures`, since matplotlib is optional."""
    if find_spec("matplotlib") is None:
        raise ConfigError(f"{flag} needs matplotlib; {install_remedy('plots')}")


@contextmanager
def written(path: Path, flag: str) -> Iterator[Path]:
    """Yields a temporary file that becomes `path`. If that fails, the error names the flag that chose the place."""
    try:
        with atomic_file(path) as temporary:
            yield temporary
    except OSError as error:
        raise ConfigError(f"cannot write {path} ({error.strerror}); choose another place with {flag}") from error
