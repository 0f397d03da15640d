"""The event display's data as JSON that can be embedded in a page. assets/unpack.js reads it."""

import base64
import json
import zlib
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from gnnpipe.event import event_name
from gnnpipe.report.display import CROWD, PT_CHOICES, THEME, Display
from gnnpipe.report.layers import STYLES

VERSION = 2
_ETA_CHOICES = (2.5, 1, 0.5, 0.1)


def packed(display: Display, explain: str) -> str:
    """`explain` is the start of the command that explains a hit or a particle of this event."""
    places: dict[tuple[str, bytes], int] = {}

    def plain(value: Any) -> Any:
        """Stores equal arrays only once, since many stages leave the edges unchanged."""
        if is_dataclass(value):
            return vars(value)
        array = value.astype("<f4" if value.dtype.kind == "f" else value.dtype.newbyteorder("<"))
        return {"array": places.setdefault((array.dtype.name, array.tobytes()), len(places))}

    event = json.dumps(_contents(display) | {"explain": explain}, default=plain)
    arrays = [{"dtype": dtype, "bytes": base64.b64encode(zlib.compress(data, 4)).decode()} for dtype, data in places]
    # Without a "<", nothing in it can end the script element or open a comment.
    return f'{{"version": {VERSION}, "event": {event}, "arrays": {json.dumps(arrays)}}}'.replace("<", "\\u003c")


def _contents(display: Display) -> dict[str, Any]:
    return {
        "name": event_name(display.event.number),
        "hit_id": display.event.hits["hit_id"].astype(np.int64),
        **vars(display.views),
        "particles": display.particles,
        "scenes": display.scenes,
        "pt_choices": PT_CHOICES if display.knows_pt else PT_CHOICES[:1],
        "eta_choices": () if display.views.is_planar else _ETA_CHOICES,
        "min_pt": display.min_pt,
        "styles": STYLES,
        "theme": {**THEME, "crowd": CROWD},
    }
