"""Say once that kernels are being compiled."""

import logging
from contextlib import AbstractContextManager

import numba.core.event

COMPILING = "Compiling kernels, which can take minutes. They are cached for later runs."


class _Notice(numba.core.event.Listener):  # type: ignore[misc]
    def __init__(self, log: logging.Logger) -> None:
        self._log, self._said = log, False

    def on_start(self, event: object) -> None:
        if not self._said:
            self._said = True
            self._log.info(COMPILING)

    def on_end(self, event: object) -> None:
        pass


def compile_notice(log: logging.Logger) -> AbstractContextManager[object]:
    listening: AbstractContextManager[object] = numba.core.event.install_listener("numba:compile", _Notice(log))
    return listening
