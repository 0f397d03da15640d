"""Load, check and save configs. Only the names that `gnnpipe` exports are public."""

from gnnpipe.config.load import load_config
from gnnpipe.config.save import save_config
from gnnpipe.config.schema import Config

__all__ = ["Config", "load_config", "save_config"]
