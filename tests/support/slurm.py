"""A Slurm of the tests' own: one node on loopback, with free ports and all its files in one folder."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.required import require
from tests.support.waiting import wait_until

SETTINGS = """\
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
KillWait=30
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=node Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder):
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "LD_PRELOAD": str(folder / "loopback.so")}
        self.daemons = []

    def __call__(self, *command):
        """The output of one of Slurm's commands, as words."""
        environment = os.environ | self.environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout.split()

    def queue(self):
        return self("squeue", "--noheader", "--array", "--format=%i")

    def empty_the_queue(self):
        self("scancel", "--full", "--signal=KILL", "--partition=main")
        self("scancel", "--partition=main")
        wait_until(lambda: not self.queue(), "the jobs to end")


@contextmanager
def reserved_port():
    """Bound but not listening: a daemon may bind it too, but the system gives it to nobody else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def running_slurm(folder):
    path = os.environ["PATH"] + ":/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "sbatch", "gcc")}
    require(all(programs.values()), "needs slurmctld, slurmd, slurm-client and gcc")
    slurm, source = Slurm(folder), Path(__file__).with_name("loopback.c")
    subprocess.run([programs["gcc"], "-shared", "-fPIC", source, "-o", slurm.environment["LD_PRELOAD"]], check=True)
    # The daemons ask nobody who they are, so they must not start unless they stay on loopback.
    host = slurm(sys.executable, "-c", "import socket; print(socket.gethostname())")
    require(host == ["localhost"], f"needs to preload a library from {folder}")
    (folder / "state").mkdir(), (folder / "spool").mkdir()
    with ExitStack() as undo:
        ports = [undo.enter_context(reserved_port()) for _ in range(2)]
        (folder / "slurm.conf").write_text(SETTINGS.format(ports=ports, user=getpass.getuser(), folder=folder))
        options = {"env": os.environ | slurm.environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for command in ([programs["slurmctld"]], [programs["slurmd"], "-N", "node"]):
            slurm.daemons.append(daemon := undo.enter_context(subprocess.Popen([*command, "-D"], **options)))
            undo.callback(daemon.kill)

        def is_ready():
            assert all(daemon.poll() is None for daemon in slurm.daemons), f"Slurm ended; see its logs in {folder}"
            return slurm("sinfo", "--noheader", "--format=%T") == ["idle"]

        wait_until(is_ready, f"Slurm to start in {folder}")
        undo.callback(slurm.empty_the_queue)
        yield slurm
