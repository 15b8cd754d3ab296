"""The `raylab` command."""

import argparse
import asyncio
import sys
from collections.abc import Sequence

from .records.errors import unsupported_platform
from .service.configuration import stored_options
from .service.doctor import run_checks


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("raylab")
    summary = "Check the installation, the machine, the config and the configured clusters."
    doctor = parser.add_subparsers(required=True).add_parser(
        "doctor", help=summary, description=f"{summary} The status is 1 if a check finds an error."
    )
    doctor.add_argument("--offline", action="store_true", help="contact no cluster")
    doctor.add_argument("--strict", action="store_true", help="take warnings for errors")
    options = parser.parse_args(arguments)
    if sys.platform == "win32":
        sys.exit(str(unsupported_platform()))
    findings = asyncio.run(run_checks(stored_options(), with_clusters=not options.offline))
    width = max(len(finding.check) for finding in findings)
    for finding in findings:
        print(f"{finding.status:7}  {finding.check:{width}}  {finding.message}")
        if finding.fix:
            print(f"{'':7}  {'':{width}}  Fix: {finding.fix}")
    failing = ("error", "warning") if options.strict else ("error",)
    return int(any(finding.status in failing for finding in findings))
