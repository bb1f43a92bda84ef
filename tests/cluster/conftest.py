"""A real Slurm for each test, with its files in a folder of its own and its ports on loopback."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from support import wait_for

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
HOST = socket.gethostname().partition(".")[0]
NODES = (HOST, f"{HOST}-twin")  # both are this machine

SETTINGS = """
ClusterName=lehr
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
MessageTimeout=60
KillWait=120
NodeName={nodes[0]} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4 RealMemory=64000
NodeName={nodes[1]} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=4 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES
"""


class Slurm:
    def __call__(self, *command):
        time.sleep(0.1)  # the tests ask in loops, which must leave the cores to the jobs
        return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def submit(self, *command, options=()):
        """The id of a batch job that is this one command."""
        return self("sbatch", "--parsable", *options, f"--wrap=exec {shlex.join(map(str, command))}")

    def queue(self):
        """The state of each job that has not ended."""
        return dict(map(str.split, self("squeue", "--noheader", "--array", "--format=%i %T").splitlines()))

    def job(self, job):
        words = self("scontrol", "--oneliner", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def wait(self, job):
        """How the job ended."""
        wait_for(lambda: job not in self.queue(), seconds=300)
        return self.job(job)["JobState"]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def end_processes_of(home):
    """Slurm's steps leave their parents, so the daemons and all that they started are known by their config."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("SLURM_CONF") == str(home / "slurm.conf"):
                serves_later_tests = process.ppid() == os.getpid() and "multiprocessing" in "".join(process.cmdline())
                if not serves_later_tests:
                    process.kill()


@pytest.fixture
def slurm(monkeypatch):
    if sys.platform != "linux" or os.geteuid() or not all(shutil.which(name, path=PATH) for name in PROGRAMS):
        pytest.skip("it needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    if socket.gethostbyname(HOST) != "127.0.0.1":
        pytest.skip("Slurm listens at the address of the host's name, which is not 127.0.0.1 here")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))  # a socket's path must be short
        (home / "slurm.conf").write_text(SETTINGS.format(home=home, host=HOST, nodes=NODES, ports=free_ports(3)))
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SRUN_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        monkeypatch.setenv("PATH", PATH)
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")  # or the rank 0 of two nodes would listen on every interface
        log = stack.enter_context(Path("daemons.log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        cluster = Slurm()
        cluster("mungekey", f"--keyfile={home}/munge.key")
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{flag}={home}/munge.{end}" for flag, end in files.items()))
        wait_for((home / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        stack.callback(end_processes_of, home)
        wait_for(lambda: cluster("sinfo", "--noheader", "--format=%D %T") == f"{len(NODES)} idle")
        yield cluster
        for path in sorted(Path().rglob("*")):  # which pytest shows if the test has failed
            if path.suffix in (".log", ".out", ".err"):
                print(path, path.read_text(errors="replace")[-3000:], sep="\n")
        cluster("scancel", "--user=root", "--full", "--signal=KILL")
        cluster("scancel", "--user=root")
        wait_for(lambda: not cluster.queue())
