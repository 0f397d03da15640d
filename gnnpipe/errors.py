"""Errors meant for users: a line or two that name the file, the key and the remedy."""


class GnnpipeError(Exception):
    """A failure that the command line prints without a traceback."""

    exit_status = 1


class ConfigError(GnnpipeError):
    """Bad usage, config, model or device: nothing can run."""

    exit_status = 2


class EventError(GnnpipeError):
    """One event is broken or cannot be reconstructed; the others can go on."""


def install_remedy(extra: str) -> str:
    """How to get an extra. gnnpipe is installed from its checkout: it is on no package index."""
    return f'run `pip install ".[{extra}]"` in the gnnpipe checkout'
