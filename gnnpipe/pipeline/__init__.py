"""Take one event through the stages. Private, but for what `gnnpipe` exports."""

from gnnpipe.pipeline.driver import Pipeline, read_events

__all__ = ["Pipeline", "read_events"]
