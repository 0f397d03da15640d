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

_SHORT_ROLES = {"event": "event_id", "hit": "hit_id", "volume": "volume_id", "layer": "layer_id"} | {
    "module": "module_id",
    "particle": "particle_id",
    "q": "charge",
}


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Units(_Block):
    """A unit left out is that in the column's name, as in `x [cm]`, or else mm, GeV or rad."""

    length: Literal["um", "mm", "cm", "m"] | None = Field(default=None, description="Of x, y, z, r and the vertex.")
    momentum: Literal["MeV", "GeV", "TeV"] | None = Field(default=None, description="Of pt, px, py and pz.")
    angle: Literal["rad", "deg"] | None = Field(default=None, description="Of phi.")

    @model_validator(mode="before")
    @classmethod
    def _length_alone(cls, value: Any) -> Any:
        return {"length": value} if isinstance(value, str) else value


class TableLayout(_Block):
    """How to read a flat table of hits, in CSV or Parquet. Columns with obvious names need no entry."""

    columns: dict[Role, str | int] = Field(
        default={},
        description="The file's name for each of our columns, as in {x: pos_x}; a number stands for a constant.",
    )
    units: Units = Field(default=Units(), description="Such as {length: cm, momentum: MeV}, or just cm.")
    keep: tuple[str, ...] = Field(default=(), description="Further columns to hand to the stages, such as features.")
    noise: int = Field(default=0, description="The particle_id of hits that no particle made.")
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
        return named
