"""What Slurm says of a job, in plain words."""

import re

_WAITING = {
    "None": "Slurm is scheduling it.",
    "Resources": "It is next in the queue, and waits for other jobs to end.",
    "Priority": "Jobs with a higher priority are ahead of it in the queue.",
    "BeginTime": "Its start time has not come.",
    "Dependency": "It waits for another job.",
    "JobHeldAdmin": "An administrator has put it on hold.",
    "JobHeldUser": "It was put on hold.",
    "Licenses": "It waits for a licence.",
    "PartitionDown": "The partition is down.",
    "PartitionInactive": "The partition is inactive.",
    "ReqNodeNotAvail": "The nodes that it needs are down or reserved.",
    "Reservation": "It waits for its reservation.",
    "Nodes": "The nodes that it needs are down, or kept for other partitions.",
}
_NEVER = {
    "PartitionTimeLimit": "Its time is over the partition's limit.",
    "PartitionNodeLimit": "It is over the partition's limit on nodes.",
    "PartitionConfig": "The partition has no node that fits it.",
    "BadConstraints": "No node meets its constraints.",
    "InvalidAccount": "Its account is not valid.",
    "InvalidQOS": "Its quality of service is not valid.",
}
_PER_JOB_LIMIT = re.compile(r"(Assoc|QOS)(Max\w+Per(Job|Node)\w*|Min\w+)")
_ENDED = {
    "TIMEOUT": "Its job reached the time limit.",
    "CANCELLED": "Its job was cancelled.",
    "PREEMPTED": "Its job was preempted.",
    "NODE_FAIL": "Its machine failed.",
    "BOOT_FAIL": "Its machine did not boot.",
    "OUT_OF_MEMORY": "Its job ran out of memory.",
    "DEADLINE": "Its job missed its deadline.",
    "FAILED": "Its job failed.",
    "COMPLETED": "Its job ended.",
}


def why_waiting(reason: str) -> str:
    code = re.split(r"\W", reason)[0]
    is_quota = code.startswith(("Assoc", "QOS"))
    words = _WAITING.get(code, "It is over a limit of your account." if is_quota else "It waits.")
    return words if code == "None" else f"{words.removesuffix('.')} (Slurm: {reason})."


def why_never(reason: str) -> str | None:
    """Slurm accepts some jobs that it can never start."""
    words = (
        "It is over a limit for one job."
        if _PER_JOB_LIMIT.fullmatch(reason)
        else _NEVER.get(reason)
    )
    return words and f"{words.removesuffix('.')} (Slurm: {reason})."


def why_ended(state: str) -> str | None:
    return _ENDED.get(state)
