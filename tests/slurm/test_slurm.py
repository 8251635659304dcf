"""The recipe in docs/cluster.md, on a Slurm of one node that listens on loopback only."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from studies import records, survivors, wait_for, write

# The node claims to have what the recipe asks for, and nothing holds a job to it.
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=200000
PartitionName=all Nodes=ALL Default=YES
"""
ON_LOOPBACK = """
jobqueue:
  slurm:
    interface: lo
    scheduler-options: {dashboard_address: "127.0.0.1:0"}
    worker-extra-args: [--dashboard-address, "127.0.0.1:0"]
"""
# A trial that finds the gate open tells its id, and waits there.
STUDY = """
import contextlib, socket

class Held(PPO):
    def measure(self, agent, run, step):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", {port})) as gate:
            gate.send(str(os.getpid()).encode())
            gate.recv(1)

experiment = study(held=Held(horizon=64, epochs=1), seeds=2)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def hosts_listened_on(processes):
    sockets = (one for process in processes for one in process.net_connections())
    return {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}


@pytest.fixture
def slurm(monkeypatch):
    """Yields its daemons, which have their files, ports and key to themselves."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    if missing := [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]:
        pytest.fail(f"There is no {missing[0]}. On Debian: apt-get install munge slurmctld slurmd slurm-client")
    if not socket.gethostbyname(host := socket.gethostname()).startswith("127."):
        pytest.fail(f"Slurm listens on the address of {host}, which is not on loopback.")
    with ExitStack() as stack:
        (folder := Path(stack.enter_context(tempfile.TemporaryDirectory()))).chmod(0o755)  # as munged demands
        (key := folder / "munge.key").touch(0o600)
        key.write_bytes(os.urandom(128))
        names = {"host": host.partition(".")[0], "user": getpass.getuser(), "folder": folder}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(**names, ports=[free_port(), free_port()]))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*command):
            stack.callback((daemon := psutil.Popen(command)).wait)
            stack.callback(lambda: daemon.poll() is None and daemon.terminate())
            return daemon

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge = start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, munge)
        daemons = [munge, start("slurmctld", "-D"), start("slurmd", "-D")]
        wait_for(lambda: daemons[1].poll() is not None or output_of("sinfo", "-ho", "%t") == "idle", daemons[2])
        assert hosts_listened_on(daemons) <= {"127.0.0.1", socket.gethostbyname(host)}
        yield daemons
        output_of("scancel", "--partition=all")  # this Slurm's own jobs, should the test have failed
        wait_for(lambda: not output_of("squeue", "--noheader"), daemons[1])


def test_the_recipe_gives_the_local_records_though_slurm_ends_its_only_job(slurm, harness):
    (recipe,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/cluster.md").read_text(), re.S)
    Path("recipe.py").write_text(recipe.replace('"ppo-objectives"', '"study.py"').replace("jobs=4", "jobs=1"))
    Path("dask.yaml").write_text(ON_LOOPBACK)
    variables = os.environ | {"DASK_CONFIG": str(Path("dask.yaml").absolute())}
    with ExitStack() as stack:
        gate = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        gate.settimeout(600)
        write(STUDY.format(port=gate.getsockname()[1]))
        script = psutil.Popen([sys.executable, "recipe.py"], env=variables, stderr=subprocess.PIPE, text=True)
        stack.callback(lambda: script.poll() is None and script.kill())
        trial = psutil.Process(int(stack.enter_context(gate.accept()[0]).recv(20)))
        step = next(parent for parent in trial.parents() if parent.name().startswith("slurmstepd"))
        family, inherited = step.children(recursive=True), trial.environ()
        assert hosts_listened_on([script, *family]) == {"127.0.0.1"}
        gate.close()
        subprocess.run(["scancel", inherited["SLURM_JOB_ID"]], check=True)  # which signals as a time limit does
        remarks = script.communicate(timeout=600)[1]
    assert (script.returncode, survivors(family)) == (0, []), remarks
    assert "It is run again, since the worker" in remarks
    assert "Crashed" not in remarks
    assert "Traceback" not in remarks
    assert "MALLOC_TRIM_THRESHOLD_" not in inherited
    wait_for(lambda: not output_of("squeue", "--noheader"), slurm[1])

    assert harness("run", "study.py", "--no-mlflow", "--results", "local").returncode == 0
    assert len(records("results")) == 2
    assert records("results") == records("local")
