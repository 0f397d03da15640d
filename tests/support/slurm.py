"""A Slurm of the tests' own: one node on loopback, with free ports and all its files in one folder."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.required import require
from tests.support.waiting import wait_until

SETTINGS = """\
ClusterName=tests
SlurmctldHost={host}({address})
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
NodeName=node NodeHostname={host} NodeAddr={address} CPUs=4 RealMemory=16000
PartitionName=main Nodes=node Default=YES State=UP
"""


class Slurm:
    def __init__(self, configuration):
        self.configuration = configuration

    def __call__(self, *command):
        """The output of one of Slurm's commands, as words."""
        environment = os.environ | {"SLURM_CONF": str(self.configuration)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout.split()

    def queue(self):
        return self("squeue", "--noheader", "--array", "--format=%i")

    def empty_the_queue(self):
        self("scancel", "--full", "--signal=KILL", "--partition=main")
        self("scancel", "--partition=main")
        wait_until(lambda: not self.queue(), "the jobs to end")


@contextmanager
def running_slurm(folder):
    path = os.environ["PATH"] + ":/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "sbatch")}
    require(all(programs.values()), "needs slurmctld, slurmd and slurm-client")
    # The daemons listen where the host's name leads, and they ask nobody who they are.
    address = socket.gethostbyname(socket.gethostname())
    require(address.startswith("127."), "needs a host name that stands for a loopback address")
    with socket.create_server((address, 0)) as one, socket.create_server((address, 0)) as other:
        ports = [each.getsockname()[1] for each in (one, other)]
    host, slurm = socket.gethostname().partition(".")[0], Slurm(folder / "slurm.conf")
    slurm.configuration.write_text(
        SETTINGS.format(host=host, address=address, ports=ports, user=getpass.getuser(), folder=folder)
    )
    (folder / "state").mkdir(), (folder / "spool").mkdir()
    with ExitStack() as undo:
        for command in ([programs["slurmctld"]], [programs["slurmd"], "-N", "node"]):
            environment = os.environ | {"SLURM_CONF": str(slurm.configuration)}
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemon = undo.enter_context(subprocess.Popen([*command, "-D"], env=environment, **quiet))
            undo.callback(daemon.kill)
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == ["idle"], f"Slurm to start in {folder}")
        undo.callback(slurm.empty_the_queue)
        yield slurm
