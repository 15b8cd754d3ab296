"""The agent that runs one node of a Slurm or SSH cluster."""

import subprocess
import sys

TOLD_TO_END_WHILE_ENDING = """
import os, signal, socket, sys
from unittest import mock
from raylab_ext.workers.node import agent

agent.raylet = mock.Mock()
node = agent.raylet.start.return_value
node.identity.return_value, node.ended.return_value = ["id"], ["raylet"]
agent.Agent._stop_raylet = lambda _: signal.raise_signal(signal.SIGTERM)
service = socket.create_server(("127.0.0.1", 0))
link = socket.create_connection(service.getsockname())
agent.Agent(link, link.makefile(), sys.argv[1]).run({"silence_timeout": 600})
"""


def test_a_sigterm_does_not_hang_an_agent_whose_raylet_has_just_ended(tmp_path):
    command = [sys.executable, "-c", TOLD_TO_END_WHILE_ENDING, "node"]
    (tmp_path / "node").mkdir()
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (1, "")
    assert not (tmp_path / "node").exists()
