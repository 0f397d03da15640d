"""Past a limit, an input is refused by name before it fills the memory."""

import gzip
import tracemalloc

import pytest
import torch

from gnnpipe.config.yaml_text import parse_yaml, read_yaml
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.limits import Limits, applying_limits
from tests.io.small_files import ACTS, FLAT, put, put_lists, put_table


def pyg(folder, nodes=3, edges=3):
    torch.save({"x": torch.zeros(1, 3).expand(nodes, 3), "edge_index": torch.zeros(1).expand(2, edges)}, folder / "1")


WRITERS = {
    "spacepoints": lambda folder: put(folder, spacepoint=ACTS["spacepoint"]),
    "CSV": lambda folder: put_table(folder / "a.csv", FLAT),
    "Parquet": lambda folder: put_table(folder / "a.parquet", FLAT),
    "lists": put_lists,
    "graph": lambda folder: put(folder, **{"gnn-graph": "edge0,edge1\n0,1\n1,2\n2,0\n"}),
    "PyG": pyg,
}


@pytest.mark.parametrize(
    ("kind", "key"),
    [(kind, key) for kind in WRITERS for key in ("max_hits", "max_file_bytes")]
    + [("graph", "max_edges"), ("PyG", "max_edges")],
)
def test_each_format_keeps_to_each_limit(tmp_path, kind, key):
    WRITERS[kind](tmp_path)
    assert [source.read() for source in find_inputs(tmp_path)]
    with applying_limits(Limits(**{key: 2})), pytest.raises(EventError, match=f"limits.{key} = 2"):
        [source.read() for source in find_inputs(tmp_path)]


@pytest.mark.parametrize(
    ("row", "limits", "cause"),
    [
        (b"1,1,1\n", Limits(max_file_bytes=10**8), "max_file_bytes"),
        (b"1,1,1\n", Limits(max_hits=10**6), "max_hits"),
        (b"111111", Limits(), "a line of several megabytes"),
    ],
)
def test_a_gzip_bomb_is_measured_without_being_kept(tmp_path, row, limits, cause):
    (tmp_path / "hits.csv.gz").write_bytes(gzip.compress(b"x,y,z\n") + gzip.compress(row * 2**20) * 20)
    (source,) = find_inputs(tmp_path)
    tracemalloc.start()
    try:
        with applying_limits(limits), pytest.raises(EventError, match=cause):
            source.read()
        assert tracemalloc.get_traced_memory()[1] < 4e7
    finally:
        tracemalloc.stop()


def test_text_in_parquet_is_refused_unread(tmp_path, monkeypatch):
    (source,) = find_inputs(put_table(tmp_path / "a.parquet", {"x": ["1"], "y": [1], "z": [1]}))
    monkeypatch.delattr("pyarrow.parquet.ParquetFile.iter_batches")
    with pytest.raises(EventError, match="x must hold numbers, not string"):
        source.read()


@pytest.mark.parametrize(("sizes", "key"), [({"nodes": 10**12}, "max_hits"), ({"edges": 10**12}, "max_edges")])
def test_a_vast_tensor_of_one_value(tmp_path, sizes, key):
    pyg(tmp_path, **sizes)
    with pytest.raises(EventError, match=key):
        find_inputs(tmp_path)[0].read()


def test_an_event_number_too_long_for_a_file_name(tmp_path):
    with pytest.raises(ConfigError, match="does not fit"):
        find_inputs(put_table(tmp_path / f"event{'9' * 200}.csv", {"x": [1], "y": [1], "z": [1]}))


def chain(link):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (chain("[*, *]"), "aliases .* GNNPIPE_MAX_CONFIG_BYTES"),
        (chain("{<<: [*, *]}"), "aliases .* GNNPIPE_MAX_CONFIG_BYTES"),
        (chain("[*]"), "aliases .* GNNPIPE_MAX_CONFIG_DEPTH"),
        ("[" * 10**4, "GNNPIPE_MAX_CONFIG_DEPTH"),
        ("a: &a [*a]", "contains itself"),
        ("#" * 10**7, "GNNPIPE_MAX_CONFIG_BYTES"),
        ("a: !!bool maybe", "tag"),
    ],
    ids=["aliases", "merges", "deep aliases", "deep", "circular", "long", "tag"],
)
def test_configs(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        read_yaml(tmp_path / "a.yaml")


def test_the_limits_of_a_config_can_be_moved(monkeypatch):
    monkeypatch.setenv("GNNPIPE_MAX_CONFIG_DEPTH", "1e2")
    assert str(parse_yaml("[" * 70 + "]" * 70)) == "[" * 70 + "]" * 70
    monkeypatch.setenv("GNNPIPE_MAX_CONFIG_DEPTH", "deep")
    with pytest.raises(ConfigError, match="must be a number"):
        parse_yaml("[]")
