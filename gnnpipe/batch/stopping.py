"""Stop within seconds of SIGTERM or Ctrl-C, wherever the run is."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

GRACE_SECONDS = 3.0
LAST_ACT_SECONDS = 1.5

_last_acts: list[Callable[[], object]] = []


class Stopped(KeyboardInterrupt):
    """Raised on the main thread by either signal. `status` is the shell's convention: 130, or 143 for SIGTERM."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


@contextmanager
def stopping_on_signals(farewell: Callable[[], object]) -> Iterator[None]:
    """Raise Stopped on either signal. Python cannot do so inside a kernel, so a watcher ends a process that is slow.

    That loses nothing, since the output survives a kill at any moment. Only the watcher calls `farewell`.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    left, is_stopping = threading.Event(), False

    def stop(number: int, frame: object) -> None:
        nonlocal is_stopping
        if not is_stopping:  # Slurm and `timeout` signal both the process and its group.
            is_stopping = True
            raise Stopped(number)

    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    heard, told = socket.socketpair()
    told.setblocking(False)
    threading.Thread(target=_watch, args=(heard, numbers, left, farewell), name="gnnpipe-signals", daemon=True).start()
    earlier_descriptor = signal.set_wakeup_fd(told.fileno(), warn_on_full_buffer=False)
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        left.set()
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier_descriptor)
        told.close()


@contextmanager
def before_forced_exit(act: Callable[[], object]) -> Iterator[None]:
    """If the watcher ends the process during this block, it first gives `act` a moment on another thread."""
    _last_acts.append(act)
    try:
        yield
    finally:
        _last_acts.remove(act)


def _watch(
    heard: socket.socket, numbers: list[signal.Signals], left: threading.Event, farewell: Callable[[], object]
) -> None:
    with heard:
        while (byte := heard.recv(1)) and byte[0] not in numbers:
            pass
    if not byte or left.wait(GRACE_SECONDS):
        return
    acting = threading.Thread(target=_act, args=([farewell, *reversed(_last_acts)],), daemon=True)
    acting.start()
    acting.join(LAST_ACT_SECONDS)
    os._exit(128 + byte[0])


def _act(acts: list[Callable[[], object]]) -> None:
    for act in acts:
        with suppress(Exception):
            act()
