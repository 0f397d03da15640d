"""The smallest valid file of each format."""

import pyarrow as pa
import pyarrow.parquet as parquet

NONE = 2**64 - 1
# Above 2^53, and odd once shifted down to the module.
SURFACES = [16 << 56 | layer << 36 | 1 << 8 for layer in (2, 4, 6)]
_ID = "particle_id_pv,particle_id_sv,particle_id_part,particle_id_gen,particle_id_subpart"
ACTS = {
    "spacepoint": "measurement_id_1,measurement_id_2,geometry_id_1,x,y,z,t\n"
    f"7,{NONE},{SURFACES[0]},30,1,5,nan\n3,{NONE},{SURFACES[1]},70,2,10,nan\n5,{NONE},{SURFACES[2]},0,110,15,nan\n",
    "measurements": "measurement_id,geometry_id,local_key,local0,local1,global_x,global_y,global_z\n"
    f"7,{SURFACES[0]},\x06,0,0,30,1,5\n3,{SURFACES[1] + 1},\x06,2,10,nan,nan,nan\n5,{SURFACES[2]},\x06,0,0,0,110,15\n",
    "detectors": "geometry_id,cx,cy,cz,rot_xu,rot_xv,rot_xw,rot_yu,rot_yv,rot_yw,rot_zu,rot_zv,rot_zw,pitch_u\n"
    f"{SURFACES[1]},70,0,0,0,0,1,1,0,0,0,1,0,-1\n",
    "measurement-simhit-map": "measurement_id,hit_id\n7,3\n3,0\n3,1\n3,2\n",
    "hits": f"{_ID},tx,ty,tz\n1,0,1,0,0,70,2,10\n1,0,2,0,0,70,2,10\n1,0,2,0,0,70,2,10\n1,0,1,0,0,30,1,5\n",
    "particles_initial": f"{_ID},vx,vy,vz,px,py,pz,q\n1,0,1,0,0,0,0,0,3,4,1,1\n1,0,2,0,0,0,0,0,1,0,1,-1\n",
}
FLAT = {
    "event_id": [5, 2, 5, 2, 5],
    "hit_id": [2**53 + 1, 1, 2, 3, 4],
    "x": [30.0, 1, 70, 2, 0],
    "y": [0.0, 30, 0, 70, 110],
    "z": [30.0, 0, 70, 0, 5.5],
    "particle_id": [9, 4, 9, 4, 0],
    "pt": [2.0, 0.5, 2, 0.5, 0],
}


def put(folder, **parts):
    folder.mkdir(parents=True, exist_ok=True)
    for part, text in parts.items():
        if text is not None:
            (folder / f"{'' if part == 'detectors' else 'event000000004-'}{part}.csv").write_text(text)
    return folder


def put_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(pa.table(columns), path, **options)
    else:
        rows = [columns, *zip(*columns.values(), strict=True)]
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def put_lists(folder, **options):
    """As ACTS writes them: the second hit of event 3 left no cluster, and the last has no particle."""
    nan, ids = float("nan"), pa.list_(pa.uint64())
    hits = {axis: [[1.0], [1.5, nan, 2.5, 3.5], []] for axis in "xyz"} | {
        "event_id": [8, 3, 4],
        "time": [[9.0], [9.0] * 4, []],
        "true_z": [[1.0], [1.25, 7, 2.25, nan], []],
        "particle_id": pa.array([[0], [0, 1, 1, NONE], []], ids),
        "surface_id": [[1], [2, 3, 4, 5], []],
    }
    particles = {name: [[1.0, 2.0], [], [3.0]] for name in ("vx", "vy", "vz", "px", "py", "pz")} | {
        "event_id": [3, 4, 8],
        "particle_id": pa.array([[0, 1], [], [0]], ids),
    }
    put_table(folder / "particles/particles_0-9.parquet", particles, **options)
    return put_table(folder / "simhits/simhits_0-9.parquet", hits, **options)


def lists(event):
    return {name: column.tolist() for name, column in event.hits.items()}
