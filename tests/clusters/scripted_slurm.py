"""Slurm's commands for what the Slurm in tests/clusters can't show, as they need no daemon.

Its site has two clusters, whose job numbers repeat, and its `scancel` is that of 21.08. No job ever
starts. A test sets their reasons, and reads their states, through `ScriptedSlurm`.
"""

import argparse
import json
import os
import sys
from pathlib import Path

GPUS = {"home": "gpu:t4:1", "far": "gpu:h100:8(S:0-1),gpu:nvidia_h100_1g.10gb:7"}


class ScriptedSlurm:
    def __init__(self, directory):
        self._directory = directory
        for name in ("sbatch", "squeue", "scancel", "sinfo"):
            script = (
                f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{directory}" {name} "$@"'
            )
            (directory / name).write_text(script)
            (directory / name).chmod(0o755)
        self.environ = {"PATH": f"{directory}{os.pathsep}{os.environ['PATH']}"}
        self.set_reason("Priority")
        (directory / "home-1.job").write_text(json.dumps({"name": "other", "partition": "a"}))

    def set_reason(self, reason):
        (self._directory / "reason.new").write_text(reason)
        (self._directory / "reason.new").replace(self._directory / "reason")

    def queued(self):
        return sorted(path.stem for path in self._directory.glob("*.job"))


def main(directory, command, *arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-M", "--clusters", default=os.environ.get("SLURM_CLUSTERS"))
    parser.add_argument("--name", "--job-name")
    parser.add_argument("--partition", default="a")
    options, others = parser.parse_known_args(arguments)
    cluster = options.clusters or "home"
    files = {p.stem.partition("-")[2]: p for p in Path(directory).glob(f"{cluster}-*.job")}
    jobs = {number: json.loads(path.read_text()) for number, path in files.items()}
    named = {number: job for number, job in jobs.items() if options.name in (None, job["name"])}
    if options.clusters and command in ("squeue", "sinfo"):
        print(f"CLUSTER: {cluster}")
    if command == "sinfo":
        for host in ("m1", "m2", "m3"):
            print(f"{host}|a*|64|{GPUS[cluster]}|infinite\n{host}|b|64|{GPUS[cluster]}|10:00")
    elif command == "sbatch" and "--parsable" in others:
        number = max(map(int, jobs), default=0) + 1
        Path(directory, f"{cluster}-{number}.job").write_text(json.dumps(vars(options)))
        print(f"{number};{cluster}" if options.clusters else number)
    elif command == "squeue":
        reason = Path(directory, "reason").read_text()
        for number, job in named.items():
            print(f"{number}|PENDING|{reason}|1:00:00||{job['partition']}|(null)")
    elif command == "scancel":
        if "--me" in others:
            sys.exit("scancel: unrecognized option '--me'")
        for number in named.keys() & (others or named):
            files[number].unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
