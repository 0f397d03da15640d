"""Hits as people hold them in Python."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gnnpipe import Event, EventError
from gnnpipe.io.event_checks import checked_event, without_idle_modules
from tests.io.small_files import lists

HITS = {"hit_id": [2**53 + 1, 4, 9], "x": [1.0, 2, 3], "y": [4.0, 5, 6], "z": [7.0, 8, 9], "layer_id": [1, 1, 2]}
FRAME = pd.DataFrame(HITS)
TABLES = {
    "DataFrame": FRAME,
    "ids as its index": FRAME.set_index("hit_id"),
    "ids in both": FRAME.set_index("hit_id", drop=False),
    "two levels": FRAME.set_index(["layer_id", "hit_id"]),
    "nullable types and text": FRAME.assign(note="a").convert_dtypes(),
    "records": FRAME.to_records(index=False),
    "Arrow table": pa.concat_tables([pa.table(HITS).slice(0, 1), pa.table(HITS).slice(1)]),
    "Arrow batch": pa.record_batch(HITS),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_tables_as_hits(table):
    assert (len(Event(0, table)), lists(checked_event(Event(0, table)))) == (3, HITS)


@pytest.mark.parametrize(
    ("hits", "cause"),
    [
        (FRAME.assign(event_id=[1, 1, 2]), r"several events \(1, 2\)"),
        (HITS | {"x": np.ma.masked_array([1.0, 2, 3], [0, 1, 0])}, "column x .*NaN in row 2"),
        (np.zeros((3, 3)), "dictionary of columns or a table, not ndarray"),
        (pd.concat([FRAME, FRAME.x], axis=1), "same name"),
    ],
)
def test_tables_that_are_no_event(hits, cause):
    with pytest.raises(EventError, match=cause):
        checked_event(Event(0, hits))


@pytest.mark.parametrize(("modules", "is_kept"), [([0, 0, 0], False), ([1, 1, 2], False), ([1, 2, 1], True)])
def test_a_module_id_that_says_nothing_is_dropped(modules, is_kept):
    assert ("module_id" in without_idle_modules(checked_event(Event(0, HITS | {"module_id": modules}))).hits) == is_kept


@pytest.mark.parametrize(("name", "remedy"), [("HitID", "rename it to hit_id"), ("evt", "make an Event of each")])
def test_ids_and_events_under_other_names_are_pointed_out(name, remedy, caplog):
    checked_event(Event(0, {axis: HITS[axis] for axis in "xyz"} | {name: np.arange(len(HITS["x"]))}))
    assert remedy in caplog.text
