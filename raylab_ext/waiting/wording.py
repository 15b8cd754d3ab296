"""The sentences that users read about waiting and impossible work.

This is the last step. Callers compare, merge and count the records in `facts`, never this text.
"""

from collections.abc import Sequence

from ..records.spec import ACCELERATOR_PREFIX
from ..records.units import format_amount, format_number, format_quantity, plural
from ..records.wire import HolderForm, Waiting
from ..records.work import Holding
from . import facts

# Holders

_NOUNS: dict[HolderForm, str] = {
    "job": "job",
    "placement_group": "placement group",
    "actor_group": "actor group",
    "loaded": "setup worker",
}


def name(subject: facts.Subject) -> str:
    """Returns a name such as `placement group train`. A task or actor has only its label."""
    return _words(_noun(subject), subject.label)


def _noun(subject: facts.Subject) -> str:
    return _NOUNS.get(subject.form, subject.noun)


def _words(*words: str) -> str:
    return " ".join(word for word in words if word)


def _holders(group: facts.HolderGroup) -> str:
    form, label, count = group.subject.form, group.subject.label, group.count
    if form == "task":
        return label if count == 1 else f"{count} {label} tasks"
    if form == "actor":
        idle = "idle" if group.is_idle else ""
        if count == 1:
            return _words("the", idle, "actor", label)
        return _words(str(count), idle, label, "actors")
    if count == 1:
        return f"the {name(group.subject)}"
    return _words(f"{count} {_noun(group.subject)}s", label)


_ORIGINS = {
    "this_cell": " from this cell",
    "this_program": " from this program",
    "other_job": " from another job",
    "unknown": "",
}


def _origin(origin: facts.Origin) -> str:
    if origin.kind == "other_cell":
        notebook = f" of {origin.path}" if origin.path else ""
        return f" from cell [{origin.execution_count}]{notebook}"
    return _ORIGINS.get(origin.kind, f" from {origin.path}")


# Waiting work

_STEPS = {
    "arguments": "Waiting for the tasks whose results it needs.",
    "new_worker": "Starting a worker.",
    "new_environment": (
        "Starting a worker in the {} environment{packages}. "
        "Ray installs that once on each node, which can take minutes."
    ),
    "slow_worker": "Starting a worker, which is taking unusually long.{logged}",
    "actor_starting": "The actor {} is starting.",
    "group_reservation": "The placement group is being reserved.",
    "loading": "Waiting for loading: {} runs once in each worker.",
    "killed_for_memory": (
        "Ray keeps killing workers, because the node's use of memory ({}) is over its threshold. "
        "Use less, or raise RAY_memory_usage_threshold and restart the cluster."
    ),
    "too_many_files": (
        "No worker can start: {}. Release actors that you no longer need, or raise `ulimit -n` "
        "where Ray runs and restart it."
    ),
    "workers_die": (
        "Workers die as they start: {}. Check the environment variables, the runtime_env and the "
        "packages that they start with."
    ),
    "call_before_start": "Waiting for the actor {} to start.",
    "call_before_restart": "Waiting for the actor {} to restart.",
    "call_queued": "Queued on the actor {}.",
    "call_behind_others": (
        "Queued on the actor {}. To run more at once, add actors or max_concurrency."
    ),
    "call_on_group": "Queued on the actor group {}.",
    "new_node": "Waiting for a new node that fits.",
    "any_node": "No node fits. Waiting for the autoscaler, which may be able to add one.",
    "more_nodes": "It needs more nodes than the cluster has. Add them with `%ray_scale`.",
    "unknown": "The reason is unknown, because this cell makes too many different requests.",
}
_NAMED_PACKAGES = 3
_REMEDIES: dict[facts.Remedy, str] = {
    "release_any": "Release one to go on.",
    "release_all": "Release {all} to go on.",
    "release_named": "Release {names} to go on.",
    "release_on_one_gpu": "Release {count} of them that share a GPU to go on.",
    "release_on_one_node": "Release {count} of them on one node to go on.",
    "release_unknown": "Release what you no longer need, and let the rest end.",
    "delete_application": "Delete the application {names} to go on.",
    "end_deadlock": (
        "{names} submitted this work itself, so waiting for its result is a deadlock. "
        "Cancel, then take {option} off {names}, or have it return the ref unread."
    ),
    "end_detached": "{one} is detached, so it stays until you run {names}.",
    "take_turn": "It starts by itself in its turn, as running tasks end.",
    "wait_or_cancel": "Let that end, or cancel it.",
}
_OPTIONS = {"GPU": "num_gpus", "CPU": "num_cpus"}


def waiting(wait: facts.Wait) -> Waiting:
    """Returns the record that front ends show for a wait."""
    match wait.cause:
        case facts.Impossible():
            message = impossible(wait.cause)
        case facts.Busy():
            message = _busy(wait.cause)
        case facts.Step():
            message = _step(wait.cause)
    return Waiting(
        reason=wait.reason,
        count=wait.count,
        message=message,
        name=f"nested {name(wait.subject)}" if wait.is_nested else name(wait.subject),
        holders=list(wait.holders),
        can_add_node=wait.can_add_node,
    )


def _step(step: facts.Step) -> str:
    packages = listed(step.packages[:_NAMED_PACKAGES], len(step.packages[_NAMED_PACKAGES:]))
    return _STEPS[step.kind].format(
        step.detail.rstrip("."),
        packages=packages and f" with {packages}",
        logged=step.detail and f" A node last logged: {step.detail}",
    )


def _busy(busy: facts.Busy) -> str:
    wanted = "a whole node" if busy.kind == "whole_node" else " or ".join(map(_lack, busy.lacks))
    if busy.kind == "gang":
        wanted += " at once"
    names = [_holders(group) + _origin(group.origin) for group in busy.held_by]
    blocker = f"held by {listed(names, busy.more_holders)}" if names else "behind earlier work"
    sentences = [f"Waiting for {wanted}, {blocker}."]
    if way_out := busy.way_out:
        resource = busy.lacks[0].resource if busy.lacks else "whole_node"
        sentences.append(
            _REMEDIES[way_out.remedy].format(
                names=listed(way_out.names),
                count=way_out.count,
                all={1: "it", 2: "both"}.get(way_out.count, f"all {way_out.count}"),
                one="It" if way_out.count == 1 else "One",
                option=_OPTIONS.get(resource, resource),
            )
        )
        if way_out.gpu_actor_holds_cpu:
            sentences.append("An actor with a GPU takes a CPU too, unless it has num_cpus=0.")
    if busy.may_scale:
        sentences.append("A node that fits may also be added.")
    return " ".join(sentences)


def _lack(amount: facts.Amount) -> str:
    is_one_device = amount.value == 1 and amount.resource in _OPTIONS
    return f"a {amount.resource}" if is_one_device else format_amount(*amount)


def listed(names: Sequence[str], more: int = 0) -> str:
    names = [*names, f"{more} more"] if more else names
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


# Impossible work

_ASK_FOR_LESS = "Ask for less, or restart with a larger profile."
_TOO_SMALL = "{who} needs {needs} on one node, and the largest{labelled} has {available}. "
_OBSTACLES: dict[facts.Obstacle, str] = {
    "missing_node": "{who} needs the node {name}, which is not in the cluster. See ray.nodes().",
    "missing_label": "{who} needs a node labelled {name}, and there is none. {instead}",
    "labels_on_different_nodes": (
        "{who} needs a node labelled {name}, and no node has them all. Leave one out."
    ),
    "missing_gpu_type": "{who} needs {needs}, and no node{labelled} has one. {instead}",
    "missing_resource": "{who} needs {needs}, and no node{labelled} has any. {instead}",
    "mistaken_resource": "{who} needs {needs}, and no node has any. {instead}",
    "nodes_too_small": _TOO_SMALL + _ASK_FOR_LESS,
    "must_span_nodes": _TOO_SMALL + "{instead}",
    "resources_on_different_nodes": (
        "{who} needs {needs} on one node, and no node has them all. "
        "Ask for less, or split the work."
    ),
    "too_many_ranks": (
        "needs {count} ranks of {needs} each, and the cluster has room for {room}. "
        "Ask for fewer, or restart with a larger profile."
    ),
    "too_many_bundles": "{together} {needs} at once, and the cluster has {available}. "
    + _ASK_FOR_LESS,
    "cannot_pack": "STRICT_PACK needs {needs} on one node. Use PACK to span nodes.",
    "cannot_spread": (
        "STRICT_SPREAD needs a fitting node for each of its {count} bundles, and the cluster has "
        "{nodes}. Use SPREAD to let them share."
    ),
    "cannot_divide": "its bundles don't divide among the nodes. Use smaller bundles.",
}


def impossible(verdict: facts.Impossible) -> str:
    """Says why a request can never be placed, with the numbers and the way out."""
    who, needs = verdict.requester, verdict.needs
    text = _OBSTACLES[verdict.obstacle].format(
        who=who.alone,
        together=who.together or f"{who.alone} needs",
        needs=" and ".join(map(_need, needs)),
        available=format_quantity(needs[0].resource, verdict.available) if needs else "",
        name=verdict.name,
        count=verdict.count,
        room=int(verdict.available),
        nodes=plural(int(verdict.available), "node"),
        labelled=" with its labels" if verdict.is_narrowed else "",
        instead=_instead(verdict),
    )
    opening = "Can never be placed:" if who == facts.BUNDLE else "Can never start:"
    return f"{opening} {text.lstrip()}"


def _instead(verdict: facts.Impossible) -> str:
    """The way out, for the obstacles that have more than one."""
    match verdict:
        case facts.Impossible("mistaken_resource"):
            return _correction(verdict)
        case facts.Impossible("must_span_nodes", (need,), requester=facts.TASK | facts.RANK):
            option = f"{need.resource.lower()}s={format_number(need.value)}"
            return (
                "A task runs on one node. To span nodes, run `import raylab_ext as raylab` "
                f"and use `@raylab.distributed({option})` in place of @ray.remote."
            )
        case facts.Impossible("missing_resource", (("GPU", _),)):
            return "Restart with a GPU profile, such as %ray_init 1xA10 --simulate --restart."
    if verdict.guess:
        return f'Did you mean "{verdict.guess}"?'
    if verdict.known:
        return f"The cluster has: {', '.join(verdict.known)}."
    return {
        "missing_label": "Leave it out.",
        "missing_gpu_type": "Leave accelerator_type out.",
        "missing_resource": "Declare it in the profile.",
    }.get(verdict.obstacle, _ASK_FOR_LESS)


def _correction(mistake: facts.Impossible) -> str:
    """What to write in place of a custom resource, in the notation of its request."""
    notation, sentences, settings = mistake.requester.notation, [], []
    if mistake.known:
        sentences.append(f"The cluster's GPUs are of type {listed(mistake.known)}.")
    for resource, amount in mistake.meant:
        key, value = resource, format_number(amount)
        if notation != "bundle":
            key = _OPTIONS.get(resource, "accelerator_type")
            value = value if resource in _OPTIONS else f'"{resource.partition(":")[2]}"'
        if resource == "GPU" and mistake.requester == facts.RANK:
            sentences.append("A rank has a GPU if distributed is given gpus.")
        else:
            settings.append(f"{key}={value}" if notation == "keywords" else f'"{key}": {value}')
    instead = f", and set `{', '.join(settings)}`" if settings else ""
    return _words(*sentences, f'Take "{mistake.needs[0].resource}" out of its resources{instead}.')


def _need(amount: facts.Amount) -> str:
    if amount.resource.startswith(ACCELERATOR_PREFIX):
        return f"a GPU of type {amount.resource.removeprefix(ACCELERATOR_PREFIX)}"
    return format_amount(*amount)


# Caveats about a cell's counts

KERNEL_IS_SILENT = "The kernel does not answer, so these counts may be out of date."
NESTED_IS_PARTIAL = "Ray lists only some of the nested tasks, so there may be more."


def frozen_worker(holding: Holding) -> str:
    holder = holding.holder.name
    return f"The worker of {holder} is frozen (process {holding.pid}). Force it to stop."
