"""The report of a training: the curves in its history.csv."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.text import rate_text
from gnnpipe.io.run.finished import holds_a_run
from gnnpipe.report.charts import BLUE, VERMILION, Axis, Plot, Point, Series
from gnnpipe.report.markup import table
from gnnpipe.report.page import Page, caption, folded_file
from gnnpipe.training.history import FILE_NAME, PURITY_EFFICIENCY

Curves = Mapping[str, dict[int, float]]
"""One stage's history: for each column, its values by step."""

_COLUMNS = ("loss", "held_out_loss", "auc", "purity")
_PURITY = f"purity at {PURITY_EFFICIENCY:.0%} efficiency"
_MOST_POINTS = 300
_WIDEST_LINEAR_RANGE = 20


def holds_a_training(path: Path) -> bool:
    """A folder that has had a run written into it counts as that run's."""
    return any((path / name).is_file() for name in ("training.json", FILE_NAME)) and not holds_a_run(path)


def training_page(folder: Path) -> Page:
    """It works on an unfinished training too. Raises ConfigError if there is no history that can be read."""
    page = Page(folder.resolve().name)
    history = _read_history(folder / FILE_NAME, page.warnings)
    if history:
        header = ("stage", "steps", "lowest held-out loss", "at step", "AUC", _PURITY)
        rows = (_summary(stage, curves) for stage, curves in history.items())
        meaning = "AUC and purity are those of the held-out edges, at the step with the lowest held-out loss."
        page.add_section("training", "The training", [table(header, rows, 1), caption(meaning)])
    else:
        page.add_section("training", "The training", [caption("No network has taken a step, so there are no curves.")])
    for place, (stage, curves) in enumerate(history.items()):
        page.add_section(f"stage-{place}", stage, [list(_charts(f"{place:02d}", stage, curves))])
    if (config := folder / "config.yaml").is_file():
        page.add_section("config", "The trained config", [folded_file(config)])
    else:
        page.warnings.append("The training has not finished: it is still running, or it was stopped.")
    return page


def _read_history(path: Path, warnings: list[str]) -> dict[str, Curves]:
    """Of rows that repeat a step, as after a resumed training, the last counts."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            rows = [(reader.line_num, row) for row in reader]
            missing = [name for name in ("stage", "step", "loss") if name not in (reader.fieldnames or ())]
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist: the training has not begun, or an older gnnpipe made it") from None
    except (OSError, UnicodeError, csv.Error) as error:
        raise ConfigError(f"{path} cannot be read as a training's history ({error})") from error
    if missing:
        raise ConfigError(f"{path} has no column {missing[0]}, so gnnpipe train did not write it")
    history: dict[str, Curves] = defaultdict(lambda: {name: {} for name in _COLUMNS})
    for line, row in rows:
        if (values := _numbers(row)) is None:
            warnings.append(f"Line {line} of {path} is left out: it is incomplete, or a value is not a finite number.")
            continue
        step = int(values.pop("step"))
        for name, value in values.items():
            history[row["stage"]][name][step] = value
    return history


def _numbers(row: dict[str, str]) -> dict[str, float] | None:
    """An empty cell was not measured at this step."""
    try:
        values = {name: float(row[name]) for name in ("step", *_COLUMNS) if row.get(name)}
    except ValueError:
        return None
    return values if None not in row.values() and "step" in values and np.isfinite([*values.values()]).all() else None


def _summary(stage: str, curves: Curves) -> list[str]:
    steps, held_out = max(step for curve in curves.values() for step in curve), curves["held_out_loss"]
    if not held_out:
        return [stage, f"{steps:,}", *"----"]
    best = min(held_out, key=held_out.__getitem__)
    rates = (rate_text(curves[name].get(best)) for name in ("auc", "purity"))
    return [stage, f"{steps:,}", f"{held_out[best]:.4g}", f"{best:,}", *rates]


def _charts(key: str, stage: str, curves: Curves) -> Iterator[Plot]:
    x = Axis.linear("step", 0, max(step for curve in curves.values() for step in curve), whole=True)
    losses = [_series("training", BLUE, curves["loss"]), _series("held out", VERMILION, curves["held_out_loss"])]
    if values := [point.value for series in losses for point in series.points]:
        low, high = min(values), max(values)
        is_wide = low > 0 and high > _WIDEST_LINEAR_RANGE * low
        y = Axis.decades("loss", low, high) if is_wide else Axis.linear("loss", min(low, 0), high)
        yield Plot(f"loss-{key}", f"Loss of {stage}", x, y, [each for each in losses if each.points], "lines")
    for name, title, label in (("auc", "AUC", "area under the ROC curve"), ("purity", "Purity", _PURITY)):
        if curve := curves[name]:
            y = Axis.linear(label, min(*curve.values(), 0.99), 1)
            yield Plot(f"{name}-{key}", f"{title} of {stage}", x, y, [_series("held out", VERMILION, curve)], "lines")


def _series(label: str, colour: str, curve: dict[int, float]) -> Series:
    """A long curve is averaged over runs of steps, since the loss of single steps is mostly noise."""
    pairs, size = sorted(curve.items()), max(math.ceil(len(curve) / _MOST_POINTS), 1)
    means = (np.mean(pairs[start : start + size], axis=0).tolist() for start in range(0, len(pairs), size))
    points = [Point(step, step, step, value) for step, value in means]
    return Series(f"{label}, mean of {size} values" if size > 1 else label, colour, points)
