"""Take events through the stages. Only the names that `gnnpipe` exports are public."""

from gnnpipe.pipeline.driver import Pipeline, read_events

__all__ = ["Pipeline", "read_events"]
