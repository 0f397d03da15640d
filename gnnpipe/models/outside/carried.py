"""The settings that `gnnpipe export` stores in a model's file, so that it runs with no options."""

from typing import Any, Self

from pydantic import BaseModel, ValidationError

from gnnpipe.errors import ConfigError
from gnnpipe.models.files import check_version
from gnnpipe.models.outside.model import CARRIED_KEY, OutsideModel

VERSION = 1


class _Versioned(BaseModel):
    version: int = VERSION


class Carried(_Versioned):
    """`zero_if_missing` are the hit columns that the model can do without. The others are `edge_classifier`'s keys."""

    features: tuple[str | int, ...] | None = None
    scales: tuple[float, ...] | dict[str, float] | None = None
    zero_if_missing: tuple[str, ...] = ()

    @classmethod
    def read(cls, model: OutsideModel) -> Self:
        text = model.carried or "{}"
        try:
            check_version(model.source, _Versioned.model_validate_json(text).version, VERSION)
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ConfigError(f"{model.source}: its {CARRIED_KEY} is damaged; export it anew") from error

    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"version", "zero_if_missing"}, exclude_none=True)
