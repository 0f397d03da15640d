import gzip
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.trackml import write_event, write_truth

BIG = 2**53 + 1
HITS = f"hit_id,x,y,z,volume_id,layer_id,module_id\n12,1.5,-2,3,8,2,31\n{BIG},4,5,-6.25,8,4,42\n"
EXPECTED = {
    "hit_id": [12, BIG],
    "x": [1.5, 4],
    "y": [-2, 5],
    "z": [3, -6.25],
    "volume_id": [8, 8],
    "layer_id": [2, 4],
    "module_id": [31, 42],
}
SEMICOLONS = HITS.replace(",", ";").replace(".", ",")
TABS = HITS.replace(",", "\t")
CELLS = f"hit_id,ch0,ch1,value\n12,1,2,0.5\n{BIG},3,4,1\n"
TRUTH = f"hit_id,particle_id,weight\n{BIG},{BIG + 2},0.75\n12,0,0.25\n"
PARTICLES = f"particle_id,vx,vy,vz,px,py,pz,q\n{BIG + 2},0,0,1,3,4,0,-1\n"


def write(folder, **parts):
    for part, content in parts.items():
        (folder / f"event000000007-{part}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(folder, **parts):
    return find_inputs(write(folder, **parts))[0].read()


def lists(event):
    return {name: column.tolist() for name, column in event.hits.items()}


def each_line(change):
    return "".join(change(line) + "\n" for line in HITS.splitlines())


SAME_CONTENT = {
    "clean": HITS,
    "gzip under a plain name": gzip.compress(HITS.encode()),
    "byte-order mark": "\ufeff" + HITS,
    "CRLF": HITS.replace("\n", "\r\n"),
    "CR": HITS.replace("\n", "\r"),
    "upper case": HITS.upper(),
    "spaces": HITS.replace(",", " , "),
    "blank lines": "\n" + HITS.replace("\n", "\n\n  \n,,,,,,\n"),
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "quotes and spaces": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "reordered": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "extra columns": each_line(lambda line: f',{line},"a, b"'),
    "extra column in Latin-1": each_line(lambda line: f"{line},µm").encode("latin-1"),
    "ids with a point": HITS.replace("12,", "12.0,").replace(f"{BIG},", f"{BIG}.0,"),
    "other spelling of a name": HITS.replace("hit_id", "HitID").replace("layer_id", "Layer id"),
    "units in the names": HITS.replace("x,y,z", "x [mm],y (mm),z_mm"),
    "a title": "Hits x y z of run 7, made today\n\nby hand,,,\n" + HITS,
    "labels like comments": "n;" + SEMICOLONS.replace("\n", "\n#1;", 2).replace("12;", "12,0;"),
    "comments": "# x is in mm\n" + HITS.replace("31\n", "31\n# next\n") + "# end\n",
    "semicolons": HITS.replace(",", ";"),
    "semicolons and decimal commas": "sep=;\n" + SEMICOLONS,
    "decimal commas and ids with one": SEMICOLONS.replace("12;", "12,0;"),
    "quoted decimal commas": HITS.replace("1.5", '"1,5"').replace("-6.25", '"-6,25"'),
    "thousands set apart": SEMICOLONS.replace(str(BIG), f"{BIG:,}".replace(",", ".")),
    "tabs": TABS,
    "tabs and decimal commas": TABS.replace(".", ","),
    "aligned with spaces": HITS.replace(",", "   "),
    "UTF-16 with no mark": TABS.encode("utf-16-le"),
    "no last line break": HITS[:-1],
    "no last line break after a short value": HITS.replace(",31", ",00031")[:-1],
    "UTF-16": TABS.encode("utf-16"),
    "a typeset minus": HITS.replace("-", "−"),
    "a quote left open": each_line(lambda line: f"{line},note").replace("31,note", '31,"note'),
    "two gzip members": gzip.compress(HITS[:50].encode()) + gzip.compress(HITS[50:].encode()) + bytes(9),
    "savetxt": "# " + HITS.replace("12,", "1.200000000000000000e+01,"),
}


@pytest.mark.parametrize("content", SAME_CONTENT.values(), ids=SAME_CONTENT)
def test_other_spellings_read_the_same(tmp_path, content, caplog):
    event = read(tmp_path, hits=content)
    assert (event.number, lists(event), event.cells) == (7, EXPECTED, None)
    assert [column.dtype for column in event.hits.values()] == [np.int64] + [np.float32] * 3 + [np.int32] * 3
    assert not caplog.text


BROKEN = {
    "empty": ("", "empty"),
    "cut in the header": (HITS[:10], "missing column z"),
    "cut in a row": (HITS[:-9], "4 of 7 columns; the file is truncated"),
    "cut after a comma": (HITS[:-3], "module_id is empty in row 2"),
    "cut gzip": (gzip.compress(HITS.encode())[:-5], "truncated"),
    "missing column": (HITS.replace(",z,", ",w,"), "missing column z"),
    "column twice": (HITS.replace("module_id", "X"), "two columns are named x"),
    "NaN": (HITS.replace("-6.25", "nan"), "column z .*NaN in row 2"),
    "infinity": (HITS.replace("1.5", "inf"), "column x .*inf in row 1"),
    "beyond float32": (HITS.replace("1.5", "1e60"), "column x must be a finite float32"),
    "text": (HITS.replace("1.5", "1.5mm"), "'1.5mm' in row 1"),
    "decimal comma": (HITS.replace("1.5", "1,5"), "8 of 7 columns"),
    "not text": (HITS.encode()[:8] + bytes(50), "not UTF-8"),
    "both decimal marks": (SEMICOLONS.replace("1,5", "1.5"), "both a decimal comma, '-6,25'.* point, '1.5'"),
    "a comma of either meaning": (TABS.replace("1.5", "1,500").replace("6.25", "6"), "'1,500' in row 1 .* ambiguous"),
    "a row of empty positions": ("x,y,z,note\n1,2,3,a\n,,,b\n4,5,6,c\n", "column x .*NaN in row 2"),
    "a spreadsheet's error": (HITS.replace("12,", "#N/A,"), "'#N/A' in row 1"),
    "two names for a column": (HITS.replace(",z,volume_id", ",hit_z,global_z"), "both 'hit_z' and 'global_z'"),
    "repeated id": (HITS.replace(str(BIG), "12"), "hit_id 12 is repeated"),
    "fractional id": (HITS.replace("12,", "12.5,"), "whole number"),
    "rounded id": (HITS.replace(str(BIG), "9.0072E+15"), "lost digits"),
    "id beyond int64": (HITS.replace(str(BIG), str(2**63)), "hit_id is out of range"),
    "layer beyond int32": (HITS.replace(",4,42", f",{2**31},42"), "layer_id is out of range"),
}


@pytest.mark.parametrize(("content", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_named_with_its_cause(tmp_path, content, cause):
    with pytest.raises(EventError, match=f"event000000007-hits.csv: .*{cause}"):
        read(tmp_path, hits=content)


def test_an_event_may_have_no_hits(tmp_path):
    event = read(tmp_path, hits=HITS.splitlines()[0] + "\n", cells=CELLS.splitlines()[0] + "\n")
    assert lists(event) == {name: [] for name in EXPECTED}
    assert event.hits["x"].dtype == np.float32


def test_hit_ids_default_to_row_numbers_unless_cells_need_them(tmp_path):
    assert lists(read(tmp_path, hits="x,y,z\n1,2,3\n4,5,6\n"))["hit_id"] == [0, 1]
    with pytest.raises(EventError, match="missing column hit_id"):
        read(tmp_path, cells=CELLS)


def test_broken_cells_are_named(tmp_path):
    with pytest.raises(EventError, match=r"cells\.csv: .*truncated"):
        read(tmp_path, hits=HITS, cells=CELLS[:-5])


def test_cells_of_absent_hits_are_dropped_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, hits=HITS, cells=CELLS + "99,1,1,1\n").cells.hit_id.tolist() == [12, BIG]
    assert "ignoring 1 cells" in caplog.text


def test_broken_truth_does_not_affect_the_event(tmp_path):
    assert lists(read(tmp_path, hits=HITS, truth=b"\xff\0", particles="")) == EXPECTED


def test_reading_imports_neither_truth_nor_torch(tmp_path):
    code = (
        "import sys, gnnpipe.io.readers.find, gnnpipe.io.tracks.tables; "
        "gnnpipe.io.readers.find.find_inputs(sys.argv[1])[0].read(); "
        "print(sorted({'torch', 'pandas', 'gnnpipe.io.readers.labelled'} & set(sys.modules)))"
    )
    folder = write(tmp_path, hits=HITS, truth=TRUTH)
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "[]\n"


@pytest.mark.parametrize("compress", [False, True])
def test_truth_follows_the_hits_and_survives_writing(tmp_path, compress):
    event, truth = find_labelled(write(tmp_path, hits=HITS, cells=CELLS, truth=TRUTH, particles=PARTICLES))[0].read()
    write_event(tmp_path / "copy", event, compress)
    write_truth(tmp_path / "copy", 7, truth, compress)
    event, truth = find_labelled(tmp_path / "copy")[0].read()
    assert {path.suffix for path in (tmp_path / "copy").iterdir()} == {".gz" if compress else ".csv"}
    assert lists(event) == EXPECTED
    assert event.cells.value.tolist() == [0.5, 1]
    assert (truth.particle_id.tolist(), truth.weight.tolist()) == ([0, BIG + 2], [0.25, 0.75])
    assert (truth.particles.pt.tolist(), truth.particles.charge.tolist()) == ([5], [-1])


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"truth": TRUTH.replace("12,0", "13,0"), "particles": PARTICLES}, "truth.csv: no row .* hit_id 12"),
        ({"truth": TRUTH + "12,5,0\n", "particles": PARTICLES}, "truth.csv: hit_id 12 is repeated"),
        ({"truth": TRUTH.replace("12,0", "12,-2"), "particles": PARTICLES}, "particle_id -2"),
        ({"truth": TRUTH, "particles": PARTICLES.replace("px", "p")}, "particles.csv: missing column px"),
        ({"truth": TRUTH}, "no -particles.csv"),
    ],
)
def test_broken_truth_is_named(tmp_path, parts, cause):
    with pytest.raises(EventError, match=cause):
        find_labelled(write(tmp_path, hits=HITS, **parts))[0].read()


def test_events_without_truth_are_not_labelled(tmp_path):
    with pytest.raises(ConfigError, match="no truth"):
        find_labelled(write(tmp_path, hits=HITS))


@pytest.mark.parametrize("where", ["", "sample.zip", "*.zip"])
@pytest.mark.parametrize("inside", ["", "train/"])
def test_a_zip_archive_is_read_in_place(tmp_path, where, inside):
    with zipfile.ZipFile(tmp_path / "sample.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"__MACOSX/{inside}event000000007-hits.csv", b"\0")
        archive.writestr(f"{inside}event000000007-cells.csv.gz", gzip.compress(CELLS.encode()))
        for part, text in {"hits": HITS, "truth": TRUTH, "particles": PARTICLES}.items():
            archive.writestr(f"{inside}event000000007-{part}.csv", text)
    (source,) = find_labelled(tmp_path / where)
    event, truth = source.read()
    assert (event.number, lists(event), event.cells.ch0.tolist()) == (7, EXPECTED, [1, 3])
    assert (truth.particles.pt.tolist(), set(source.files())) == ([5], {tmp_path / "sample.zip"})


def test_the_trackml_sample(shared):
    event, truth = find_labelled(shared / "data/trackml/full")[0].read()
    assert (event.number, len(event), len(event.cells.hit_id)) == (21000, 125576, 431521)
    assert [(truth.particle_id == label).sum() for label in (0, -1)] == [3762, 52885]
    assert np.isin(truth.particle_id[truth.particle_id > 0], truth.particles.particle_id).all()
