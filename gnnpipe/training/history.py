"""history.csv: the loss at every step of a training, and the held-out figures at intervals."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file

FILE_NAME = "history.csv"
TENSORBOARD_FOLDER = "tensorboard"
PURITY_EFFICIENCY = 0.99
"""The column `purity` is taken at the cut that keeps this share of the true edges."""


class HeldOut(NamedTuple):
    """`auc` and `purity` are None if the held-out batches lack the edges to measure them."""

    held_out_loss: float
    auc: float | None
    purity: float | None

    @classmethod
    def of(cls, loss: float, true: Array, false: Array, lower_false: int = 0) -> Self:
        """From the scores of the true and the false edges. `lower_false` more false edges rank below them all."""
        if len(true) == 0:
            return cls(loss, None, None)
        false = np.sort(false)
        beaten = (np.searchsorted(false, true, "left") + np.searchsorted(false, true, "right")).mean() / 2
        auc = float((beaten + lower_false) / (len(false) + lower_false)) if len(false) + lower_false else None
        cut = np.quantile(true, 1 - PURITY_EFFICIENCY, method="lower")
        kept = np.count_nonzero(true >= cut)
        return cls(loss, auc, float(kept / (kept + np.count_nonzero(false >= cut))))


COLUMNS = ("stage", "step", "loss", *HeldOut._fields)


class Recorder(Protocol):
    def __call__(self, step: int, loss: float, held_out: HeldOut | None) -> None: ...


@dataclass(frozen=True)
class History:
    """One stage's rows in a training's folder."""

    folder: Path
    stage: str
    tensorboard: bool = False

    @contextmanager
    def recording(self, first_step: int) -> Iterator[Recorder]:
        """Go on after this step. Later rows are from an interrupted attempt, and are dropped."""
        path = self.folder / FILE_NAME
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.reader(file) if len(row) == len(COLUMNS) and row[1].isdecimal()]
        write_history(self.folder, [row for row in rows if row[0] != self.stage or int(row[1]) <= first_step])
        with ExitStack() as stack:
            # Line by line, so that the file can be watched, and is whole up to a checkpoint if the process is killed.
            writer = csv.writer(stack.enter_context(path.open("a", 1, "utf-8", newline="")), lineterminator="\n")
            board = stack.enter_context(self._board(first_step)) if self.tensorboard else None

            def record(step: int, loss: float, held_out: HeldOut | None) -> None:
                values = (loss, *(held_out or (None, None, None)))
                writer.writerow([self.stage, step, *("" if value is None else f"{value:.6g}" for value in values)])
                for name, value in zip(COLUMNS[2:], values, strict=True):
                    if board is not None and value is not None:
                        board.add_scalar(name, value, step)

            yield record

    def _board(self, first_step: int) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        folder = self.folder / TENSORBOARD_FOLDER / self.stage.replace("/", "_")
        return SummaryWriter(str(folder), purge_step=first_step + 1)


def write_history(folder: Path, rows: list[list[str]]) -> None:
    with atomic_file(folder / FILE_NAME) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows])
