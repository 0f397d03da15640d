"""Works out which setting a scan varies, and over which values, from the words on the command line."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.io.run.finished import RunFolder, StageInfo

_POINTS, _MOST_POINTS = 9, 200
_PROBABILITIES = (0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_SHARES_OF_THE_EDGES = (0.1, 0.25, 0.5, 0.75, 0.9, 1)


def split_words(setting: str | None, words: list[str], lists: list[str]) -> tuple[str | None, list[str]]:
    """Return the setting and the values. The first word names the setting, unless it can only be values."""
    if setting is None and words and not re.fullmatch(r"[-+]?\d*\.\d[\d.e+-]*|[^=]*[,:].*|-.*", words[0]):
        setting, *words = words
    if setting is not None and "=" in setting:
        setting, _, attached = setting.partition("=")
        lists = [attached, *lists]
    return setting, [*lists, *words]


def find_setting(run: RunFolder, setting: str | None) -> tuple[StageInfo, str]:
    """Read `stages.STAGE.KEY`, `STAGE.KEY` or `STAGE`. The default is the last cut, or else the last limit."""
    if setting is None:
        usual = sorted((stage for stage in run.stages if stage.role.threshold), key=lambda stage: stage.cut is not None)
        if not usual:
            raise ConfigError(f"{run.path} has no cut or limit; name the setting to scan, as in best_first.min_hits")
        return usual[-1], str(usual[-1].role.threshold)
    name, _, key = setting.removeprefix("stages.").partition(".")
    stage = run.find_stage(name)
    if not (key := key or stage.role.threshold or ""):
        example = f", as in {name}.{next(iter(stage.settings))}" if stage.settings else ""
        raise ConfigError(f"{stage.label} is no cut or limit; name one of its settings{example}")
    return stage, key


def parse_values(words: Sequence[str], is_whole: bool, logarithmic: bool) -> list[str]:
    """Make values for `--set` from lists such as 0.1,0.5 and ranges LOW:HIGH[:COUNT] or LOW:HIGH:STEP."""
    values: list[str] = []
    for word in filter(None, re.split(r"[\s,]+", " ".join(words))):
        values += _range(word, is_whole, logarithmic) if ":" in word else [word]
    return list(dict.fromkeys(values))


def usual_values(stage: StageInfo, key: str, edges: Callable[[], int]) -> list[str]:
    """Choose values around the run's own, and include it. `edges` counts the edges that reach the stage."""
    values: Sequence[float]
    if stage.cut is not None and key == "cut":
        values = range(-4, 5) if stage.settings.get("scores") == "logits" else _PROBABILITIES
    elif key == "max_edges":
        most = edges()
        values = [math.ceil(share * most) for share in _SHARES_OF_THE_EDGES]
    else:
        raise ConfigError(f"give the values of {key} to try, as in --values 3,4,5 or --range 0.1:0.9:5")
    return [str(value) for value in sorted({*values, *([stage.settings[key]] if key in stage.settings else [])})]


def _range(word: str, is_whole: bool, logarithmic: bool) -> list[str]:
    fault = ConfigError(f"{word!r} is not a range; write LOW:HIGH:COUNT, with up to {_MOST_POINTS:,} values")
    try:
        low, high, *third = map(float, word.split(":"))
    except ValueError:
        raise fault from None
    count = third[0] if third else _POINTS
    if len(third) > 1 or not all(map(math.isfinite, (low, high, count))) or count <= 0:
        raise fault
    span = abs(high - low)
    is_step = not float(count).is_integer() or _MOST_POINTS < count <= span  # It cannot be a count then.
    if is_step and span / count < _MOST_POINTS:
        steps = math.floor(span / count + 1e-9)
        high, count = low + math.copysign(steps * count, high - low), steps + 1
    elif is_step or count > _MOST_POINTS:
        raise fault
    if logarithmic and min(low, high) <= 0:
        raise ConfigError(f"--log needs a range above 0, not {word}")
    values = (np.geomspace if logarithmic else np.linspace)(low, high, int(count))
    return [str(round(value)) if is_whole else f"{value:.6g}" for value in values]
