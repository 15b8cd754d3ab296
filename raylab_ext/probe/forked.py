"""The fork server's program. Each of its forks goes on as `observer` does in a cold worker."""

from ..workers.warm import fork_server
from . import observer


def main() -> None:
    fork_server.main(observer.main)
