"""Read the stages' model files, so that a bad one is found before any event."""

from collections.abc import Sequence

from gnnpipe.config.names import stage_label
from gnnpipe.config.shipped import missing_model_remedy
from gnnpipe.errors import ConfigError
from gnnpipe.stages.base import Stage
from gnnpipe.tensor import ExecutionContext


def load_models(stages: Sequence[Stage], context: ExecutionContext) -> tuple[Stage, ...]:
    """Loaded copies of the stages, so that one config can serve pipelines on several devices."""
    loaded = tuple(stage.model_copy() for stage in stages)
    for position, stage in enumerate(loaded):
        label = stage_label(position, stage)
        for key, path in stage.files.items():
            if not path.exists():
                raise ConfigError(f"{label}: {key}: {path} does not exist; {missing_model_remedy(path)}")
        try:
            with context:
                stage.load(context)
        except ConfigError as error:
            raise ConfigError(f"{label}: {error}") from error
        except Exception as error:
            files = ", ".join(map(str, stage.files.values())) or "it"
            raise ConfigError(f"{label}: cannot load {files}: {type(error).__name__}: {error}") from error
    context.synchronize()  # Other streams will read the weights.
    return loaded
