"""Read the workloads of Ray's libraries from a cell's record."""

from tests.support.waiting import until


def workload(execution, state, check=lambda workload: True):
    """The cell's latest workload, once it has this state and `check` returns a truthy value."""

    def found():
        workloads = (execution.cell or {}).get("workloads")
        assert workloads
        assert workloads[-1]["state"] == state, workloads[-1]
        assert check(workloads[-1]), workloads[-1]
        return workloads[-1]

    return until(found)


def parts(workload, *fields):
    return [tuple(part[field] for field in fields) for part in workload["parts"]]


def functions_on_stack(execution, task_id):
    threads = execution.detail("stack", task_id=task_id)["threads"]
    return {frame["function"] for thread in threads for frame in thread["frames"]}


def shows_no_machinery(execution):
    cell = execution.shown
    return not (cell["functions"] or any(cell["counts"].values()) or any(cell["nested"].values()))


def until_gpus_are_free(kernel):
    until(lambda: kernel.value("ray.available_resources().get('GPU', 0)") == 2)
