"""How far the run in an output folder has got, over all its shards. Reads only the folder, and imports no torch."""

from typing import Any

from gnnpipe.batch.summary import Tally
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges, event_name
from gnnpipe.io.run.folder import OutputFolder

VERSION = 1


def status(folder: OutputFolder) -> dict[str, Any]:
    """What `gnnpipe status --json` prints. Raises ConfigError if no run has begun or been submitted there."""
    plan, recorded = folder.plan(), folder.recorded()
    if plan is None:
        remedy = "run its command again" if folder.identity_path.exists() else "pass the --output of run or submit"
        raise ConfigError(f"{folder.path} does not list a run's events; {remedy}")
    tally, started = Tally(), []
    for record in folder.records_of(sorted(recorded)):
        if record.status == "started" and record.tries:
            started.append({"event": event_name(record.event), "tries": record.tries, "host": record.host})
        elif record.status == "failed" or folder.is_finished(record, plan.config_hash):
            tally.add(record)

    expected = recorded | plan.expected()
    missing = sorted(expected - tally.done.keys() - tally.failed.keys())
    shared_out = enumerate(EventRanges.parse(plan.events).numbers())
    unfinished = {position % plan.shards for position, event in shared_out if event not in tally.done}
    summary, seconds = tally.summary(plan), tally.busy_seconds()
    return {
        "version": VERSION,
        "output": str(folder.path),
        "complete": len(tally.done) == len(expected),
        "total": len(expected),
        "done": len(tally.done),
        "failed": len(tally.failed),
        "missing": len(missing),
        "failed_events": summary["failed"],
        "missing_events": list(map(event_name, missing)),
        "missing_ranges": str(EventRanges.of(missing)),
        "started_events": started,
        "shards": plan.shards,
        "unfinished_shards": sorted(unfinished),
        "throughput": {
            "events_per_second": len(tally.done) / seconds if seconds else None,
            "busy_seconds": seconds,
            "processes": len(tally.spans()),
        },
        "summary": summary,
    }
