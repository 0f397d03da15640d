"""`python -m tests.support.killed_runs FOLDER SEED KILLS [groups]`: kill runs at random, and check what each leaves.

The runs are forks of this process, so that they cost no start-up. A moment is a count of calls in the code that
handles files, so that a seed gives the same kills on a busy machine as on an idle one.
"""

import os
import random
import signal
import sys
from itertools import count
from pathlib import Path

from gnnpipe.batch.status import status
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run.folder import OutputFolder
from tests.toy import Project, toy_event

EVENTS = 6
OPTIONS = ("--threads=1", "--dump-stages=the_cut", "--format=parquet,submission")
KILLABLE = (
    "atomic.py",
    "folder.py",
    "records.py",
    "worker.py",
    "prepare.py",
    "closing.py",
    "dump.py",
    "lease.py",
    "commit.py",
    "groups.py",
)


def run_until(project, moment, *arguments):
    """Whether the run was killed, rather than finishing first."""
    if (child := os.fork()) == 0:
        calls = count()

        def count_down(frame, event, argument):
            if event == "c_return" and frame.f_code.co_filename.endswith(KILLABLE) and next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.setprofile(count_down)
            project.run(*OPTIONS, *arguments)
            os._exit(0)
        except BaseException as error:
            print(error, file=sys.stderr)
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), f"a run ended with {code}"
    return code != 0


def results(out):
    """What a user's programs would see. A dump counts as one file."""
    files = {path.name: path.read_bytes() for path in out.glob("event*")}
    dumps = out.glob("dump/*/[!.]*")
    return files | {dump.parent.name: {path.name: path.read_bytes() for path in dump.iterdir()} for dump in dumps}


def finished_files(out):
    done = (record for record in OutputFolder(out).records().values() if record.status == "done")
    return {name: (out / name).stat().st_mtime_ns for record in done for name in record.files}


def main(folder, seed, kills):
    project, chance = Project(folder), random.Random(seed)
    for number in range(4, EVENTS + 1):
        write_event(project.events, toy_event(number, number))
    project.run(*OPTIONS)
    expected, submission = results(project.out), (project.out / "submission.csv").read_bytes()
    killed, states = 0, set()
    while killed < kills:
        out, finished, shards = folder / f"after-{killed}", {}, ["0/2", "1/2"]
        while shards:
            shard = chance.choice(shards)
            if not run_until(project, chance.randrange(800), "--output", out, "--shard", shard):
                shards.remove(shard)
                continue
            killed += 1
            assert results(out).items() <= expected.items(), f"kill {killed} left a partial result"
            assert finished.items() <= (finished := finished_files(out)).items(), f"kill {killed} lost an event"
            if OutputFolder(out).plan():
                report = status(OutputFolder(out))
                assert (report["done"] + report["missing"], report["failed"]) == (EVENTS, 0)
                states.add((report["done"], any(out.glob("records/leases/*/.partial-*"))))
        assert finished.items() <= finished_files(out).items(), "an event was done twice"
        assert (results(out), (out / "submission.csv").read_bytes()) == (expected, submission)
        assert (project.summary(out)["events"], list(out.rglob(".partial-*"))) == (EVENTS, [])
    print(killed, len(states))


def main_with_groups(folder, seed, kills):
    """Each run takes other groups and another share of the events than the one before."""
    project, chance = Project(folder), random.Random(seed)
    for number in range(4, EVENTS + 1):
        write_event(project.events, toy_event(number, number))
    project.run(*OPTIONS)
    attempts = count()
    dumps = {name: dump for name, dump in results(project.out).items() if isinstance(dump, dict)}
    expected, submission, killed, states = project.table(), (project.out / "submission.csv").read_bytes(), 0, set()
    while killed < kills:
        out, finished = folder / f"out-{next(attempts)}", {}
        while not OutputFolder(out).plan() or not status(OutputFolder(out))["complete"]:
            sharing = ("--group", chance.randint(2, 4), "--shard", chance.choice(["0/1", "0/2", "1/2"]))
            killed += run_until(project, chance.randrange(900), "--output", out, *sharing)
            rows = project.table(out=out)
            events = {row[0] for row in rows}
            assert rows == [row for row in expected if row[0] in events], f"kill {killed} left a partial result"
            before, finished = finished, finished_files(out)
            assert before.items() <= finished.items(), f"kill {killed} lost an event"
            states.add((len(events), len(finished)))
        project.run(*OPTIONS, "--output", out, "--group", 2)
        assert (project.table(out=out), results(out), (out / "submission.csv").read_bytes()) == (
            expected,
            dumps,
            submission,
        )
        assert (project.summary(out)["events"], list(out.rglob(".partial-*"))) == (EVENTS, [])
    print(killed, len(states))


if __name__ == "__main__":
    (main_with_groups if sys.argv[4:] else main)(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
