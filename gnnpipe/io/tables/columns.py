"""The config's `table` key, and the role and unit of each column of a table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import pi
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from gnnpipe.errors import EventError
from gnnpipe.io.tables.csv import column_key, find_column

HitRole = Literal[
    "event_id", "hit_id", "x", "y", "z", "r", "phi", "volume_id", "layer_id", "module_id", "geometry_id"
]  # fmt: skip
TruthRole = Literal[
    "particle_id", "pt", "eta", "px", "py", "pz", "vx", "vy", "vz", "charge", "pdg_id", "weight", "true_z",
    "p", "nhits",
]  # fmt: skip
Role = Literal[HitRole, TruthRole, "t"]

# What a value in each unit is multiplied by, to give mm, GeV, rad and ns. ACTS gives a time as c·t, in mm.
UNITS = {
    "length": {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3},
    "momentum": {"MeV": 1e-3, "GeV": 1.0, "TeV": 1e3},
    "angle": {"rad": 1.0, "deg": pi / 180},
    "time": {"ps": 1e-3, "ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9, "mm": 1 / 299.792458},
}
_MICRO = {f"{mu}{unit}": f"u{unit}" for mu in "µμ" for unit in "ms"}
UNIT_SPELLINGS = {unit.lower(): unit for units in UNITS.values() for unit in units} | _MICRO

_SHORT_ROLES = {name: f"{name}_id" for name in ("event", "hit", "volume", "layer", "module", "particle")} | {
    "time": "t"
}
_MAY_BE_CONSTANT = ("volume_id", "layer_id", "module_id")


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Units(_Block):
    """A unit left out is that in the column's name, as in `x [cm]`, or else mm, GeV, rad or ns."""

    length: Literal["um", "mm", "cm", "m"] | None = Field(
        default=None, description="The unit of x, y, z, r and the vertex."
    )
    momentum: Literal["MeV", "GeV", "TeV"] | None = Field(default=None, description="The unit of p, pt, px, py and pz.")
    angle: Literal["rad", "deg"] | None = Field(default=None, description="The unit of phi.")
    time: Literal["ps", "ns", "us", "ms", "s", "mm"] | None = Field(
        default=None, description="The unit of t; mm means c·t."
    )

    @model_validator(mode="before")
    @classmethod
    def _any_spelling(cls, value: Any) -> Any:
        units = {"length": value} if isinstance(value, str) else value
        if not isinstance(units, dict):
            return units
        return {quantity: UNIT_SPELLINGS.get(str(unit).lower(), unit) for quantity, unit in units.items()}


class TableLayout(_Block):
    """How to read a flat table of hits, in CSV, Parquet or ROOT. Columns with obvious names need no entry."""

    columns: dict[Role, str | int] = Field(
        default={},
        description="The file's name for each of our columns, as in {x: pos_x}; volume_id may be a number.",
    )
    units: Units = Field(default=Units(), description="Such as {length: cm, momentum: MeV}, or just cm.")
    keep: tuple[str, ...] = Field(default=(), description="Further columns to hand to the stages, such as features.")
    noise: int = Field(default=0, ge=-(2**63), lt=2**63, description="The particle_id of hits that no particle made.")
    field_tesla: float = Field(default=2.0, gt=0, description="The field for estimating pT, if no column gives it.")
    links: str | None = Field(
        default=None, description="The table of which particles made which hits, as a path from the hits' folder."
    )
    particles: str | None = Field(default=None, description="The table of particles, as a path from the hits' folder.")
    tree: str | None = Field(default=None, description="In a ROOT file, the TTree or RNTuple that holds the hits.")
    collections: tuple[str, ...] = Field(default=(), description="In an EDM4hep file, the collections of hits to read.")
    cell_id: str | None = Field(default=None, description="EDM4hep's cell id encoding, such as system:5,layer:6.")
    renumber: bool = Field(default=False, description="Number the events from 0, for files that repeat their numbers.")

    @field_validator("columns", mode="before")
    @classmethod
    def _full_names(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        named = {_SHORT_ROLES.get(key, key): name for key, name in columns.items()}
        if len(named) < len(columns):
            raise ValueError("a column is given twice, by its short name and its full one; keep one")
        if unknown := [key for key in named if key not in get_args(Role)]:
            raise ValueError(f"write OURS: YOURS, where OURS is one of {', '.join(get_args(Role))}, not {unknown[0]!r}")
        if fixed := [key for key, name in named.items() if isinstance(name, int) and key not in _MAY_BE_CONSTANT]:
            raise ValueError(f"{fixed[0]} must name a column; only {', '.join(_MAY_BE_CONSTANT)} can be a constant")
        return named


HIT_ROLES: tuple[str, ...] = get_args(HitRole)
TRUTH_ROLES: tuple[str, ...] = get_args(TruthRole)
CLUSTER_FEATURES = ("cell_count", "cell_val", "leta", "lphi", "lx", "ly", "lz", "geta", "gphi")

_OTHER_NAMES = {
    "event_id": ("event", "evt", "evt_id", "event_number", "event_nr", "event_no"),
    "hit_id": ("hid", "hit", "id", "measurement_id", "measurement_id_1"),
    **{axis: (f"hit_{axis}", f"global_{axis}", f"pos_{axis}", f"{axis}_pos", f"g{axis}") for axis in "xyz"},
    "r": ("hit_r", "rho"),
    "phi": ("hit_phi",),
    "volume_id": ("volume", "vol_id", "hit_volume_id"),
    "layer_id": ("layer", "hit_layer_id"),
    "module_id": ("module", "surface_id", "sensitive_id"),
    "geometry_id": ("geo_id", "geometry_id_1"),
    "particle_id": ("particle", "pid", "hit_particle_id", "barcode"),
    **{name: (f"particle_{name}", f"hit_particle_{name}", f"true_{name}") for name in ("pt", "px", "py", "pz")},
    **{name: (f"particle_{name}", f"hit_particle_{name}") for name in ("vx", "vy", "vz")},
    "eta": ("particle_eta", "hit_particle_eta", "true_eta"),
    "charge": ("q", "particle_charge"),
    "pdg_id": ("pdg", "particle_type"),
    "true_z": ("tz",),
    "p": ("particle_p", "true_p"),
    "nhits": ("particle_nhits", "hit_particle_nhits"),
    "t": ("time", "hit_t", "hit_time"),
}
_RARER_EVENT_KEYS = (
    *("ievt", "iev", "ievent", "evid", "evnum"),
    *(stem + end for stem in ("evt", "event") for end in ("num", "number", "nr", "no", "idx", "index")),
)
_ALTERNATIVES = {
    **dict.fromkeys(("r", "phi"), ("x", "y")),
    "geometry_id": ("volume_id", "layer_id", "module_id"),
    "pt": ("px", "py"),
    "eta": ("pz",),
}
# A column with one of these names may well describe the hit, and not its particle.
_NEVER_BARE = ("eta", "charge", "p", "nhits")
_QUANTITIES = {
    **dict.fromkeys(("x", "y", "z", "r", "vx", "vy", "vz", "true_z"), "length"),
    **dict.fromkeys(("p", "pt", "px", "py", "pz"), "momentum"),
    "t": "time",
    "phi": "angle",
}
_WITH_UNIT = re.compile(rf"(.+?)[\s_/(\[]+({'|'.join(UNIT_SPELLINGS)})(?:/c)?[)\]]?", re.IGNORECASE)
_TIME_KEYS = {"t", *map(column_key, _OTHER_NAMES["t"])}
_KNOWN_KEYS = {column_key(name) for role in HIT_ROLES + TRUTH_ROLES for name in (role, *_OTHER_NAMES.get(role, ()))}


@dataclass(frozen=True)
class Column:
    """`source` is the table's own name for the column, or a constant. `scale` converts it to our unit."""

    source: str | int
    scale: float = 1.0


def is_known_name(name: str, layout: TableLayout) -> bool:
    mapped = {column_key(source) for source in layout.columns.values() if isinstance(source, str)}
    return column_key(name) in mapped or column_key(_split_unit(name)[0]) in _KNOWN_KEYS


def assign_roles(names: Sequence[str], layout: TableLayout, roles: Collection[str]) -> dict[str, Column]:
    """Those of `roles` that the table has. Raises EventError if that is unclear, or a mapped column is missing."""
    mapping = {str(role): source for role, source in layout.columns.items()}
    taken = {column_key(source) for source in mapping.values() if isinstance(source, str)}
    free = [name for name in names if column_key(name) not in taken]
    found = {}
    for role in roles:
        source = mapping.get(role)
        if isinstance(source, int):
            found[role] = Column(source)
        elif name := _guess(role, free) if source is None else _mapped(role, source, names):
            found[role] = Column(name, _scale(role, name, layout))
    # A column that the config names wins over guessed ones that would give the same.
    overruled = {other for role in found.keys() & mapping.keys() for other in _ALTERNATIVES.get(role, ())}
    if not {"r", "phi"} <= found.keys():
        overruled -= {"x", "y"}
    found = {role: column for role, column in found.items() if role in mapping or role not in overruled}
    if "event_id" in roles and "event_id" not in found and (name := _last_guess_at_events(free)):
        found["event_id"] = Column(name)
    return found


def _last_guess_at_events(names: Sequence[str]) -> str | None:
    """uproot's `entry` is the event only beside a `subentry`: in a flat tree it counts the hits."""
    keys = {column_key(name): name for name in names}
    found = [keys[key] for key in (*_RARER_EVENT_KEYS, *(["entry"] if "subentry" in keys else [])) if key in keys]
    return found[0] if len(found) == 1 else None


def side_roles(names: Sequence[str], layout: TableLayout, roles: Collection[str]) -> dict[str, Column]:
    """Like `assign_roles`, for a table of truth. It may lack the mapped names, and its eta is never a hit's."""
    own = {role: name for role, name in layout.columns.items() if isinstance(name, str) and find_column(name, names)}
    bare = {role: [name for name in names if column_key(_split_unit(name)[0]) == role] for role in _NEVER_BARE}
    columns = {role: found[0] for role, found in bare.items() if found} | own
    return assign_roles(names, layout.model_copy(update={"columns": columns}), roles)


def with_unit(name: str, layout: TableLayout) -> Column:
    """A column of a truth table, which has our name for it but the units of the hits."""
    return Column(name, _scale(name, name, layout))


def position_roles(found: Collection[str]) -> tuple[str, ...]:
    """The roles that give the positions; x, y and z if none do."""
    cylindrical = {"r", "phi", "z"} <= set(found) and not {"x", "y"} <= set(found)
    return ("r", "phi", "z") if cylindrical else ("x", "y", "z")


def may_have_positions(keys: Collection[str], layout: TableLayout) -> bool:
    """Whether one of these `column_key`s names z."""
    names = [str(layout.columns["z"])] if "z" in layout.columns else ["z", *_OTHER_NAMES["z"]]
    return any(column_key(name) + unit in keys for name in names for unit in ("", *UNITS["length"]))


def needless_roles(found: Collection[str]) -> set[str]:
    return {"x", "y", "r", "phi"} - set(position_roles(found))


def is_truth_name(name: str) -> bool:
    known = [other for role in TRUTH_ROLES for other in (role, *_OTHER_NAMES.get(role, ())) if other not in _NEVER_BARE]
    key = column_key(_split_unit(name)[0])
    return key in map(column_key, [*known, "tx", "ty", "tt", "tpx", "tpy", "tpz"]) or key.startswith(("true", "truth"))


def _mapped(role: str, source: str, names: Sequence[str]) -> str:
    name = source if names.count(source) == 1 else find_column(source, names)
    if name is None:
        raise EventError(f"missing column {source}, which table.columns.{role} names; it has {_listed(names)}")
    return name


def _guess(role: str, names: Sequence[str]) -> str | None:
    if role not in _NEVER_BARE and (exact := find_column(role, names)):
        return exact
    for spellings in ((role,) if role not in _NEVER_BARE else (), _OTHER_NAMES.get(role, ())):
        keys = set(map(column_key, spellings))
        found = [name for name in names if column_key(_split_unit(name)[0]) in keys]
        if len(found) > 1:
            raise EventError(f"both {found[0]!r} and {found[1]!r} could be {role}; choose in table.columns.{role}")
        if found:
            return found[0]
    return None


@lru_cache(maxsize=4096)
def _split_unit(name: str) -> tuple[str, str | None]:
    match = _WITH_UNIT.fullmatch(name)
    if match and match[2].lower().endswith("s") and column_key(match[1]) not in _TIME_KEYS:
        return name, None  # In a name such as hit_s, the s is no second.
    return (match[1], UNIT_SPELLINGS.get(match[2].lower())) if match else (name, None)


def _scale(role: str, name: str, layout: TableLayout) -> float:
    if (quantity := _QUANTITIES.get(role)) is None:
        return 1.0
    configured, named = getattr(layout.units, quantity), _split_unit(name)[1]
    if named and named not in UNITS[quantity]:
        raise EventError(f"the column {name!r} cannot be {role}: {named} is no unit of {quantity}")
    if named and configured and named != configured:
        raise EventError(f"the column {name!r} is in {named}, but table.units says {configured}; correct one")
    return UNITS[quantity].get(configured or named or "", 1.0)


def _listed(names: Sequence[str]) -> str:
    return repr(",".join(names)[:200])


def missing_positions(found: Collection[str], names: Sequence[str]) -> str | None:
    """The error message for a table without positions, or None if it has them."""
    missing = [role for role in position_roles(found) if role not in found]
    if not missing:
        return None
    if {"tx", "ty", "tz"} <= set(names):
        return (
            "these are simulated hits (tx, ty, tz), which are truth; put ACTS's measurements or spacepoints beside them"
        )
    return (
        f"missing column {', '.join(missing)}; the header must name x, y and z, but is {_listed(names)}. "
        f"If they go by other names, set `table: {{columns: {{{missing[0]}: NAME}}}}` in the config"
    )
