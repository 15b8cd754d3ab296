"""A job, as a kernel asks the service to submit it."""

from .wire import Record
from .work import Demand


class Submission(Record):
    name: str
    command: str
    package: str
    """The path of a zip file of the working directory, named as Ray names its packages."""
    gpus: float = 0
    cpus: float = 0
    packages: list[str] = []
    variables: dict[str, str] = {}

    def demand(self) -> Demand:
        amounts = {"GPU": self.gpus, "CPU": self.cpus}
        return Demand(resources={name: amount for name, amount in amounts.items() if amount})
