"""The config's `table` key: what the columns of a flat table of hits are called, and their units."""

from math import pi
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

HitRole = Literal[
    "event_id", "hit_id", "x", "y", "z", "r", "phi", "volume_id", "layer_id", "module_id", "geometry_id"
]  # fmt: skip
TruthRole = Literal[
    "particle_id", "pt", "eta", "px", "py", "pz", "vx", "vy", "vz", "charge", "pdg_id", "weight", "true_z"
]  # fmt: skip
Role = Literal[HitRole, TruthRole]

# What a value in each unit is multiplied by, to give mm, GeV and rad.
UNITS = {
    "length": {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3},
    "momentum": {"MeV": 1e-3, "GeV": 1.0, "TeV": 1e3},
    "angle": {"rad": 1.0, "deg": pi / 180},
}
UNIT_SPELLINGS = {unit.lower(): unit for units in UNITS.values() for unit in units} | {"µm": "um", "μm": "um"}

_SHORT_ROLES = {name: f"{name}_id" for name in ("event", "hit", "volume", "layer", "module", "particle")}
_MAY_BE_CONSTANT = ("volume_id", "layer_id", "module_id")


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Units(_Block):
    """A unit left out is that in the column's name, as in `x [cm]`, or else mm, GeV or rad."""

    length: Literal["um", "mm", "cm", "m"] | None = Field(default=None, description="Of x, y, z, r and the vertex.")
    momentum: Literal["MeV", "GeV", "TeV"] | None = Field(default=None, description="Of pt, px, py and pz.")
    angle: Literal["rad", "deg"] | None = Field(default=None, description="Of phi.")

    @model_validator(mode="before")
    @classmethod
    def _any_spelling(cls, value: Any) -> Any:
        units = {"length": value} if isinstance(value, str) else value
        if not isinstance(units, dict):
            return units
        return {quantity: UNIT_SPELLINGS.get(str(unit).lower(), unit) for quantity, unit in units.items()}


class TableLayout(_Block):
    """How to read a flat table of hits, in CSV or Parquet. Columns with obvious names need no entry."""

    columns: dict[Role, str | int] = Field(
        default={},
        description="The file's name for each of our columns, as in {x: pos_x}; volume_id may be a number.",
    )
    units: Units = Field(default=Units(), description="Such as {length: cm, momentum: MeV}, or just cm.")
    keep: tuple[str, ...] = Field(default=(), description="Further columns to hand to the stages, such as features.")
    noise: int = Field(default=0, ge=-(2**63), lt=2**63, description="The particle_id of hits that no particle made.")
    field_tesla: float = Field(default=2.0, gt=0, description="Gives the particles' pT, if no column does.")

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
