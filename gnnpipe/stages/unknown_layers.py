from pathlib import Path

from gnnpipe.kernels.layers import LocatedHits
from gnnpipe.notes import note

REMEDY = "choose a config for it, or make one with `gnnpipe train`"
_MOST_UNKNOWN = 0.2


def note_unknown_layers(hits: LocatedHits, model: Path) -> None:
    if unknown := int(hits.unknown.item()):
        total = len(hits.layer)
        alarm = "THE EVENT DOES NOT FIT THE MODEL: " if unknown > _MOST_UNKNOWN * total else ""
        lack = f"{unknown} hits are on layers that {model.name} lacks ({unknown / total:.1%} of all)"
        note("unknown_layer_hits", unknown, f"{alarm}{lack}. If this is another detector, {REMEDY}")
