"""A real Slurm, with two machines of eight H100s that are only device files."""

import os
import stat
import subprocess

from tests.support.waiting import until

from .network import fake_ray_version, run

CONFIG = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={0}/munge
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=450
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=3
ReturnToService=2
GresTypes=gpu
NodeName=n[1-2] CPUs=16 RealMemory=8000 Gres=gpu:h100:8
PartitionName=gpu Nodes=ALL Default=YES MaxTime=60
PartitionName=hidden Nodes=ALL Hidden=YES MaxTime=60
PartitionName=short Nodes=ALL MaxTime=10
"""


class SlurmSite:
    @staticmethod
    def login_variables(directory):
        """A user's variables. Each of these defaults would hide a job or a partition."""
        defaults = {f"{name}_PARTITION": "short" for name in ("SQUEUE", "SINFO", "SCANCEL")}
        return {"SLURM_CONF": str(directory / "slurm.conf"), **defaults}

    def __init__(self, directory, hosts, user):
        self.user, self.env = user, self.login_variables(directory)
        self._own_env = {**os.environ, "SLURM_CONF": self.env["SLURM_CONF"]}
        self.hosts, self._directory = [hosts["n1"], hosts["n2"]], directory
        (directory / "slurm.conf").write_text(CONFIG.format(directory))
        (directory / "gres.conf").write_text(f"Name=gpu Type=h100 File={directory}/gpu[0-7]")
        for number in range(8):  # With plain files, Slurm would not set CUDA_VISIBLE_DEVICES.
            os.mknod(directory / f"gpu{number}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        run("/usr/sbin/mungekey", "--create", f"--keyfile={directory}/key")
        files = [f"--{name}-file={directory}/{name}" for name in ("key", "pid", "seed", "log")]
        self._munge = self._start("munged", "-F", "--force", f"--socket={directory}/munge", *files)
        until((directory / "munge").exists)
        self.controller = self._start("slurmctld", "-D")
        for host in self.hosts:
            host.start("/usr/sbin/slurmd", "-D", log=directory / "slurmd.log", env=self._own_env)
        until(lambda: self.run("sinfo", "-hp", "gpu", "-o", "%D %T", check=False) == "2 idle\n")
        nodes = [{"cpus": 16, "gpus": 8, "gpu_type": "H100"}]
        self.profile = {"kind": "slurm", "nodes": nodes, "max_nodes": 2, "time": "1h"}
        self.profile["partition"] = "hidden"
        self.wrong_version = {"setup": [f"export PYTHONPATH={fake_ray_version(directory)}"]}

    def _start(self, program, *arguments):
        with (self._directory / f"{program}.out").open("a") as log:
            command = [f"/usr/sbin/{program}", *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, env=self._own_env)

    def run(self, *command, check=True):
        """Run one of Slurm's commands as its administrator."""
        env = self._own_env
        return subprocess.run(command, env=env, check=check, capture_output=True, text=True).stdout

    def occupy(self, nodes=2):
        """Take those machines' GPUs for someone else. Returns what frees them."""
        options = [f"--nodes={nodes}", "--gres=gpu:8", "--output=/dev/null", "-J", "other"]
        job = self.run("sbatch", "--parsable", *options, "--wrap=sleep 3000").strip()
        until(lambda: self.run("squeue", "-h", "-j", job, "-o", "%T") == "RUNNING\n")
        return lambda: self.run("scancel", job)

    def jobs(self):
        return self.run("squeue", "-h", "-o", "%j").split()

    def held(self):
        processes = [process for host in self.hosts for process in host.ray_processes()]
        return [name for name in self.jobs() if name != "other"] + processes

    def listings(self):
        ids = self.run("squeue", "-h", "-o", "%i").split()
        scripts = [self.run("scontrol", "write", "batch_script", id_, "-") for id_ in ids]
        return "".join([self.run("scontrol", "show", "jobs"), *scripts])

    def kill_node(self, name):
        self.run("scancel", f"--nodelist={name}")

    def end_time(self, seconds):
        """Move the time limit of every job to that many seconds from now."""
        for job in self.run("squeue", "-h", "-o", "%i").split():
            self.run("scontrol", "update", f"JobId={job}", f"EndTime=now+{seconds}seconds")

    def stop(self):
        for process in (self.controller, self._munge):
            process.kill()
            process.wait()
