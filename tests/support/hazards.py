"""A toy project whose events can be made to hang or to kill their process, in whichever process they run."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from gnnpipe import Stage
from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_event
from tests.support.waiting import wait_until
from tests.toy import Project, toy_event, toy_stages

CHECKOUT = Path(__file__).parents[2]


class Hazard(Stage):
    """Obeys the files in the folder `control`, and notes there each process that loads it."""

    type = "hazard"

    control: str

    def load(self, context):
        with Path(self.control, "loads").open("a") as file:
            print(os.getpid(), context.threads, os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)

    def __call__(self, graph, context):
        number, control = graph.num_nodes - 6, Path(self.control)
        if (control / f"die-{number}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if (control / f"hang-{number}").exists():
            (control / f"hang-{number}").rename(control / f"hanging-{number}-{os.getpid()}")
            # Like a kernel, this releases the interpreter, and no signal handler runs until it returns.
            lock = ctypes.create_string_buffer(128)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(lock)
        return graph


class HazardousProject(Project):
    """Events 1 to 8. `serial` holds the tracks of an undisturbed run."""

    def __init__(self, folder):
        super().__init__(folder)
        self.control = folder / "control"
        self.control.mkdir()
        for number in range(4, 9):
            write_event(self.events, toy_event(number, number))
        self.configure()
        self.run("--output", folder / "serial")
        self.serial = self.tracks_bytes(folder / "serial")
        (self.control / "loads").unlink()

    def configure(self, **keys):
        *stages, builder = toy_stages()
        hazard = {"type": "tests.support.hazards:Hazard", "control": str(self.control)}
        self.write_config([*stages, hazard, builder], **keys)

    def arm(self, hazard, number):
        (self.control / f"{hazard}-{number}").touch()

    def hanging_process(self, number):
        """Its id, once it hangs. The event's next try goes through."""
        [mark] = wait_until(lambda: list(self.control.glob(f"hanging-{number}-*")), f"event {number} to hang")
        return int(mark.name.rpartition("-")[2])

    def loads(self):
        """The threads and GPUs of each load of the pipeline in another process, with that process's id."""
        lines = (line.split() for line in (self.control / "loads").read_text().splitlines())
        return [(int(process), int(threads), gpus) for process, threads, gpus in lines if int(process) != os.getpid()]

    def start(self, *arguments):
        command = [sys.executable, "-m", "gnnpipe.cli", "run", self.config, *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def listening(processes):
    return {each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"}


def gnnpipe(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


def status_of(out):
    return json.loads(gnnpipe("status", out, "--json").stdout)
