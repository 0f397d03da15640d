"""An HTCondor pool of the tests' own: one machine on loopback, with free ports and all its files in one folder."""

import os
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.required import require
from tests.support.waiting import wait_until

DAEMONS = ("master", "collector", "negotiator", "schedd", "shadow", "startd", "starter")
COMMANDS = ("submit", "q", "rm", "status", "hold")
SETTINGS = """\
LOCAL_DIR = {folder}
LOG = {folder}/log
LOCK = {folder}/log
RUN = {folder}/log
SPOOL = {folder}/spool
EXECUTE = {folder}/execute
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
COLLECTOR_HOST = 127.0.0.1:0
COLLECTOR_ADDRESS_FILE = $(LOG)/.collector_address
SCHEDD_ADDRESS_FILE = $(LOG)/.schedd_address
CONDOR_DEVELOPERS_COLLECTOR = NONE
USE_SHARED_PORT = false
USE_PROCD = false
BASE_CGROUP =
PREEN =
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
{allowed}
UID_DOMAIN = localhost
FILESYSTEM_DOMAIN = localhost
NUM_CPUS = 4
MEMORY = 16000
START = true
RUNBENCHMARKS = false
STARTD_DETECT_GPUS =
STARTD_CRON_JOBLIST =
SINGULARITY =
DOCKER =
JAVA =
FILETRANSFER_PLUGINS =
MOUNT_UNDER_SCRATCH =
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
JOB_START_DELAY = 0
"""
RIGHTS = ("READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR")


class HTCondor:
    def __init__(self, folder):
        self.environment = {"CONDOR_CONFIG": str(folder / "config"), "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        self.master = None

    def __call__(self, *command):
        """The output of one of HTCondor's commands, as words."""
        environment = os.environ | self.environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout.split()

    def queue(self):
        return self("condor_q", "-af", "JobStatus")

    def empty_the_queue(self):
        self("condor_rm", "-all")
        wait_until(lambda: not self.queue(), "the jobs to end", pause=0.5)


@contextmanager
def running_htcondor(folder):
    path = os.environ["PATH"] + ":/usr/sbin"
    programs = {name: shutil.which(f"condor_{name}", path=path) for name in (*DAEMONS, *COMMANDS)}
    require(all(programs.values()), "needs HTCondor with its daemons on PATH; see scripts/unpack-htcondor")
    # HTCondor takes no jobs from root, so root appears to it as another user.
    as_user = ["unshare", "--user", "--map-user=1", "--map-group=1"] if os.getuid() == 0 else []
    if subprocess.run([*as_user, "true"], check=False).returncode:
        require(False, "needs a user other than root, or user namespaces")
    for name in ("bin", "log", "spool", "execute"):
        (folder / name).mkdir()
    for name in COMMANDS:
        (command := folder / f"bin/condor_{name}").write_text(
            f'#!/bin/sh\nexec {shlex.join([*as_user, programs[name]])} "$@"\n'
        )
        command.chmod(0o755)
    settings = SETTINGS.format(folder=folder, allowed="\n".join(f"ALLOW_{right} = */127.0.0.1" for right in RIGHTS))
    settings += "".join(f"{name.upper()} = {Path(programs[name])}\n" for name in DAEMONS)
    (folder / "config").write_text(settings)
    pool, command = HTCondor(folder), [*as_user, programs["master"], "-f"]
    with subprocess.Popen(command, env=os.environ | pool.environment, stdin=subprocess.DEVNULL) as pool.master:

        def is_ready():
            assert pool.master.poll() is None, f"HTCondor ended; see its logs in {folder}/log"
            return pool("condor_status", "-af", "State") and pool("condor_status", "-schedd", "-af", "Name")

        try:
            wait_until(is_ready, f"HTCondor to start in {folder}", pause=0.5)
            yield pool
        finally:
            pool.master.send_signal(signal.SIGQUIT)  # It ends the other daemons and their jobs at once.
