"""A Slurm profile."""

from typing import Literal

from ..provisioned.commands import Host
from ..provisioned.local_head import LocalHeadConfig
from ..provisioned.profile import SizedConfig


class SlurmConfig(LocalHeadConfig, SizedConfig):
    kind: Literal["slurm"]
    partition: str | None = None
    account: str | None = None
    sbatch_options: list[str] = []
    login_host: Host | None = None

    @property
    def partitions(self) -> list[str]:
        """This is empty if the profile leaves the choice to Slurm."""
        names = self._option("-p", "--partition") or self.partition
        return names.split(",") if names else []

    @property
    def clusters(self) -> str:
        """The value of `--clusters`, which is empty for the cluster that the commands run in."""
        return self._option("-M", "--clusters", "--cluster")

    def _option(self, short: str, *long: str) -> str:
        """The last value that `sbatch_options` gives an option, in any of its spellings."""
        words, value = self.sbatch_options, ""
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word in (short, *long):
                value = following
            elif word.startswith(short):
                value = word.removeprefix(short)
            elif word.partition("=")[0] in long:
                value = word.partition("=")[2]
        return value.strip()
