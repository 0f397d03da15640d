"""The event display's data as JSON that can be embedded in a page. assets/unpack.js reads it."""

import base64
import json
import zlib
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from gnnpipe.event import POSITION_COLUMNS, event_name
from gnnpipe.report.display import CROWD, PT_CHOICES, THEME, Display
from gnnpipe.report.layers import STYLES

VERSION = 1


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
    hits, particles = display.event.hits, None
    if (seen := display.particles) and (truth := display.truth):
        ids = seen.ids.astype(np.int64) - truth.id_shift
        particles = {"of_hit": seen.of_hit.astype(np.int32), "id": ids, "pt": seen.pt, "eta": seen.eta}
    return {
        "name": event_name(display.event.number),
        "hits": {
            "id": hits["hit_id"].astype(np.int64),
            **{name: hits[name].astype(float) for name in POSITION_COLUMNS},
        },
        "particles": particles,
        "frames": display.frames,
        "extent": display.extent,
        "pt_choices": PT_CHOICES if display.knows_pt else PT_CHOICES[:1],
        "min_pt": display.min_pt,
        "styles": STYLES,
        "theme": {**THEME, "crowd": CROWD},
    }
