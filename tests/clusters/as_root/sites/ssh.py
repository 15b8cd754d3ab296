"""A real sshd on each host. The first two have eight H100s, through the stand-in driver."""

import subprocess
from pathlib import Path

from tests.support.driver import H100, Driver
from tests.support.waiting import until

from .network import fake_ray_version, run
from .user import NAME


class SshSite:
    def __init__(self, directory, hosts, user, login_variables):
        self.user = user
        self.hosts, self.env = [hosts["n1"], hosts["n2"]], {}
        (driver := Driver(directory)).install(*[H100] * 8)
        for key in ("host", "user"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key)
        user.own(directory / "user")
        Path("/run/sshd").mkdir(exist_ok=True)
        for host in hosts.values():
            variables = {**login_variables, **(driver.env if host in self.hosts else {})}
            (config := directory / f"{host.name}.conf").write_text(f"""
                HostKey {directory}/host
                AuthorizedKeysFile {directory}/user.pub
                PidFile none
                StrictModes no
                UsePAM no
                SetEnv {" ".join(f"{name}={value}" for name, value in variables.items())}
            """)
            host.start("/usr/sbin/sshd", "-D", "-e", "-f", config, log=directory / "sshd.log")
        (directory / "known").write_text(f"* {(directory / 'host.pub').read_text()}")
        # The second host is reached through a jump host, which only the user's config knows of.
        (directory / "config").write_text(f"""
            IdentityFile {directory}/user
            UserKnownHostsFile {directory}/known
            User {NAME}
            KexAlgorithms curve25519-sha256
            Host alias*
                HostName n1
            Host n2 alias*
                ProxyJump n3
        """)
        self.options = ["-F", str(directory / "config")]
        self.profile = {"kind": "ssh", "hosts": ["n1", "n2"], "ssh_options": self.options}
        self.wrong_version = {"setup": [f"export PYTHONPATH={fake_ray_version(directory)}"]}
        for name in hosts:
            command = ["ssh", *self.options, name, "true"]
            until(lambda c=command: not subprocess.call(c, stderr=subprocess.DEVNULL))

    def held(self):
        """What RayLab holds here."""
        return [process for host in self.hosts for process in host.ray_processes()]

    def listings(self):
        """What the site shows of that to other people."""
        return ""

    def kill_node(self, name):
        (host,) = (host for host in self.hosts if host.name == name)
        (raylet,) = host.processes("raylet/raylet")
        raylet.kill()
