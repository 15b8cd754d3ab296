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
    "PartitionNodeLimit": "The partition's nodes are down, or it is outside their limits.",
    # Slurm 23.11 gives these to ordinary jobs where it runs without accounting.
    "InvalidAccount": "Slurm has yet to accept its account.",
    "InvalidQOS": "Slurm has yet to accept its quality of service.",
}
_NEVER = {
    "PartitionTimeLimit": "Its time is over the partition's limit.",
    "PartitionConfig": "The partition has no node that fits it.",
    "BadConstraints": "No node meets its constraints.",
}
_PER_JOB_LIMIT = re.compile(r"(Assoc|QOS)(Max\w+Per(Job|Node)\w*|Min\w+)")
STOPPED = {
    "TIMEOUT": "Its job reached the time limit.",
    "CANCELLED": "Its job was cancelled.",
    "PREEMPTED": "Its job was preempted.",
    "NODE_FAIL": "Its machine failed.",
    "BOOT_FAIL": "Its machine did not boot.",
    "OUT_OF_MEMORY": "Its job ran out of memory.",
    "DEADLINE": "Its job missed its deadline.",
}
"""The states of a job that has not ended by itself."""
ENDED = {**STOPPED, "FAILED": "Its job failed.", "COMPLETED": "Its job ended."}


def why_waiting(reason: str) -> str:
    if why_never(reason):  # Such a job is left to wait only if it has several partitions.
        return f"One of its partitions can't take it, so it waits for another (Slurm: {reason})."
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
