"""The sentences that users read about waiting and impossible work.

This is the last step. Callers compare, merge and count the records in `facts`, never this text.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..records.units import format_amount, format_number, format_quantity, plural
from ..records.wire import HolderForm, Waiting
from ..records.work import ACCELERATOR_PREFIX, Holding
from . import facts

# Holders

_NOUNS: dict[HolderForm, str] = {
    "job": "job",
    "placement_group": "placement group",
    "actor_group": "actor group",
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


def _held_by(group: facts.HolderGroup) -> str:
    is_unknown = group.origin.kind == "unknown"
    return _holders(group) if is_unknown else f"{_holders(group)} from {_origin(group.origin)}"


def _origin(origin: facts.Origin) -> str:
    if origin.kind == "this_program":
        return "this program"
    if origin.kind == "other_job":
        return "another job"
    if origin.kind == "this_cell":
        return "this cell"
    if origin.kind == "notebook":
        return f"{origin.path}"
    cell = f"cell [{origin.execution_count}]"
    return cell if origin.path is None else f"{cell} of {origin.path}"


# Waiting work

_STEPS: dict[facts.Step, str] = {
    "arguments": "Waiting for the tasks whose results it takes as arguments.",
    "new_worker": "Starting a worker.",
    "group_reservation": "The placement group is being reserved.",
    "new_node": "Waiting for a new node that fits.",
    "any_node": "No node fits. Waiting for the autoscaler, which may be able to add one.",
    "more_nodes": "It needs more nodes than the cluster has. Add them with `%ray_scale`.",
    "unknown": "The reason is unknown, because this cell makes too many different requests.",
}
_FAILING_WORKERS = {
    "memory": (
        "Ray keeps killing workers, because the node's use of memory ({}) is over its threshold. "
        "Use less, or raise RAY_memory_usage_threshold and restart the cluster."
    ),
    "open_files": (
        "No worker can start: {}. Release actors that you no longer need, or raise `ulimit -n` "
        "where Ray runs and restart it."
    ),
    "error": (
        "Workers die as they start: {}. Check the environment variables, the runtime_env and the "
        "packages that they start with."
    ),
}
_NAMED_PACKAGES = 3
_QUEUED_CALLS = {
    "starting": "Waiting for the actor {} to start.",
    "restarting": "Waiting for the actor {} to restart.",
    "alive": "Queued on the actor {}.",
    "busy": "Queued on the actor {}. To run more at once, add actors or max_concurrency.",
    "group": "Queued on the actor group {}.",
}


def waiting(wait: facts.Wait) -> Waiting:
    """Returns the record that front ends show for a wait."""
    return Waiting(
        reason=wait.reason,
        count=wait.count,
        message=_wait_cause(wait.cause),
        name=f"nested {name(wait.subject)}" if wait.is_nested else name(wait.subject),
        holders=list(wait.holders),
        can_add_node=wait.can_add_node,
    )


def _wait_cause(cause: facts.WaitCause) -> str:
    match cause:
        case facts.Impossible():
            return impossible(cause)
        case facts.Busy():
            return _busy(cause)
        case facts.ActorStarting(actor_class):
            return f"The actor {actor_class} is starting."
        case facts.NewEnvironment(tool, packages):
            return _new_environment(tool, packages)
        case facts.WorkersFail(kind, detail):
            return _FAILING_WORKERS[kind].format(detail.rstrip("."))
        case facts.SlowStart(last_logged):
            logged = last_logged and f" A node last logged: {last_logged}"
            return f"Starting a worker, which is taking unusually long.{logged}"
        case facts.CallQueued(actor_class, actor_state):
            return _QUEUED_CALLS[actor_state].format(actor_class)
        case step:
            return _STEPS[step]


def _new_environment(tool: str, packages: Sequence[str]) -> str:
    named = list(packages[:_NAMED_PACKAGES])
    if more := len(packages) - len(named):
        named.append(f"{more} more")
    contents = f" with {_listed(named)}" if named else ""
    return (
        f"Starting a worker in the {tool} environment{contents}. "
        "Ray installs that once on each node, which can take minutes."
    )


def _busy(busy: facts.Busy) -> str:
    wanted = "a whole node" if busy.kind == "whole_node" else " or ".join(map(_lack, busy.lacks))
    if busy.kind == "gang":
        wanted += " at once"
    names = [_held_by(group) for group in busy.held_by]
    if busy.more_holders:
        names.append(f"{busy.more_holders} more")
    blocker = f"held by {_listed(names)}" if names else "behind earlier work"
    sentences = [f"Waiting for {wanted}, {blocker}."]
    if busy.way_out:
        sentences.append(_way_out(busy.way_out))
    if busy.may_scale:
        sentences.append("A node that fits may also be added.")
    return " ".join(sentences)


def _lack(amount: facts.Amount) -> str:
    if amount.value == 1 and amount.resource in ("CPU", "GPU"):
        return f"a {amount.resource}"
    return _amount(amount)


def _listed(names: Sequence[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _way_out(way_out: facts.WayOut) -> str:
    match way_out:
        case facts.Release():
            text = _release(way_out)
            if way_out.gpu_actor_holds_cpu:
                text += " An actor with a GPU takes a CPU too, unless it has num_cpus=0."
            return text
        case facts.DeleteApplication(application):
            return f"Delete the application {application} to go on."
        case facts.Deadlock(resource, holder):
            option = {"GPU": "num_gpus", "CPU": "num_cpus"}.get(resource, resource)
            return (
                f"{holder} submitted this work itself, so waiting for its result is a deadlock. "
                f"Cancel, then take {option} off {holder}, or have it return the ref unread."
            )
        case facts.EndDetached(is_only_holder, command):
            which = "It" if is_only_holder else "One"
            return f"{which} is detached, so it stays until you run {command}."
        case facts.WaitOrCancel(are_tasks=True):
            return "It starts by itself in its turn, as running tasks end."
        case facts.WaitOrCancel():
            return "Let that end, or cancel it."


def _release(release: facts.Release) -> str:
    if release.which == "unknown":
        return "Release what you no longer need, and let the rest end."
    if release.which == "any":
        return "Release one to go on."
    if release.which == "all":
        which = {1: "it", 2: "both"}.get(release.count, f"all {release.count}")
        return f"Release {which} to go on."
    if release.count == len(release.names):
        return f"Release {_listed(release.names)} to go on."
    where = " that share a GPU" if release.is_on_one_gpu else " on one node"
    return f"Release {release.count} of them{where} to go on."


# Impossible work

_OPENINGS: dict[facts.RequestPart, str] = {
    "task_or_actor": "Can never start:",
    "rank": "Can never start: each rank",
    "gang": "Can never start:",
    "bundle": "Can never be placed: a bundle",
    "placement_group": "Can never be placed:",
}


def impossible(verdict: facts.Impossible) -> str:
    """Says why a request can never be placed, with the numbers and the way out."""
    if isinstance(verdict.part, facts.Requester):
        return f"Can never start: {_of_library(verdict.part, verdict.obstacle)}"
    opening = _OPENINGS[verdict.part]
    if isinstance(verdict.obstacle, facts.GroupObstacle):
        return f"{opening} {_group_obstacle(verdict.obstacle)}"
    return f"{opening} {_node_obstacle(verdict.obstacle, verdict.part)}"


def _mistaken_resource(
    part: facts.RequestPart | facts.Requester, mistake: facts.MistakenResource
) -> str:
    """The advice is in the form that this part of the request is written in."""
    name, amount = mistake.need.resource, format_number(mistake.need.value)
    meant, gpu_type = mistake.meant, mistake.gpu_type
    sentences = [f"needs {_amount(mistake.need)}, and no node has any."]
    if mistake.other_types:
        sentences.append(f"The cluster's GPUs are of type {_listed(mistake.other_types)}.")
    if part == "rank" and meant == "GPU":
        sentences.append("A rank has a GPU if distributed is given gpus.")
        meant = None
    notation = "bundle" if part == "bundle" else "keywords"
    if isinstance(part, facts.Requester):
        notation = part.notation
    if notation == "bundle":
        settings = {meant: amount, gpu_type and ACCELERATOR_PREFIX + gpu_type: "0.001"}
    else:
        settings = {
            meant and f"num_{meant.lower()}s": amount,
            gpu_type and "accelerator_type": f'"{gpu_type}"',
        }
    form = "{}={}" if notation == "keywords" else '"{}": {}'
    code = ", ".join(form.format(key, value) for key, value in settings.items() if key)
    instead = f", and set `{code}`" if code else ""
    return " ".join([*sentences, f'Take "{name}" out of its resources{instead}.'])


def _of_library(who: facts.Requester, obstacle: facts.NodeObstacle | facts.GroupObstacle) -> str:
    """A library's user asks for workers, and doesn't know that they are a group's bundles."""
    if isinstance(obstacle, facts.TooManyBundles):
        total = format_quantity(obstacle.need.resource, obstacle.in_cluster)
        return (
            f"{who.together} {_amount(obstacle.need)} at once, and the cluster has {total}. "
            "Ask for less, or restart with a larger profile."
        )
    if isinstance(obstacle, facts.GroupObstacle):
        return _group_obstacle(obstacle)
    if isinstance(obstacle, facts.NodesTooSmall):
        obstacle = replace(obstacle, can_span_nodes=False)
    return f"{who.alone} {_node_obstacle(obstacle, who)}"


def _node_obstacle(obstacle: facts.NodeObstacle, part: facts.RequestPart | facts.Requester) -> str:
    match obstacle:
        case facts.MissingNode(node_id):
            return f"needs the node {node_id}, which is not in the cluster. See ray.nodes()."
        case facts.MissingLabel(key, value, choices):
            way_out = _choices(choices, "Leave it out.")
            return f"needs a node labelled {key}={value}, and there is none. {way_out}"
        case facts.LabelsOnDifferentNodes(labels):
            listed = ", ".join(f"{key}={value}" for key, value in labels)
            return f"needs a node labelled {listed}, and no node has them all. Leave one out."
        case facts.MissingGpuType(gpu_type, is_narrowed, choices):
            nodes = _among("no node", is_narrowed)
            way_out = _choices(choices, "Leave accelerator_type out.")
            return f"needs a GPU of type {gpu_type}, and {nodes} has one. {way_out}"
        case facts.MissingResource(need, is_narrowed, choices):
            if need.resource == "GPU":
                way_out = (
                    "Restart with a GPU profile, such as %ray_init 1xA10 --simulate --restart."
                )
            else:
                way_out = _choices(choices, "Declare it in the profile.")
            return f"needs {_amount(need)}, and {_among('no node', is_narrowed)} has any. {way_out}"
        case facts.MistakenResource():
            return _mistaken_resource(part, obstacle)
        case facts.NodesTooSmall(need, largest, is_narrowed, can_span_nodes):
            way_out = "Ask for less, or restart with a larger profile."
            if can_span_nodes:
                option = f"{need.resource.lower()}s={format_number(need.value)}"
                way_out = (
                    "A task runs on one node. To span nodes, run `import raylab_ext as raylab` "
                    f"and use `@raylab.distributed({option})` in place of @ray.remote."
                )
            return (
                f"needs {_amount(need)} on one node, and {_among('the largest', is_narrowed)} has "
                f"{format_quantity(need.resource, largest)}. {way_out}"
            )
        case facts.ResourcesOnDifferentNodes(needs):
            return (
                f"needs {_amounts(needs)} on one node, and no node has them all. "
                "Ask for less, or split the work."
            )


def _group_obstacle(obstacle: facts.GroupObstacle) -> str:
    match obstacle:
        case facts.TooManyRanks(ranks, needs, room):
            return (
                f"needs {ranks} ranks of {_amounts(needs)} each, and the cluster has room for "
                f"{room}. Ask for fewer, or restart with a larger profile."
            )
        case facts.TooManyBundles(need, in_cluster):
            return (
                f"its bundles need {_amount(need)} together, and the cluster has "
                f"{format_quantity(need.resource, in_cluster)}. Ask for fewer bundles."
            )
        case facts.CannotPack(needs):
            return f"STRICT_PACK needs {_amounts(needs)} on one node. Use PACK to span nodes."
        case facts.CannotSpread(bundles, nodes):
            return (
                f"STRICT_SPREAD needs a fitting node for each of its {bundles} bundles, and the "
                f"cluster has {plural(nodes, 'node')}. Use SPREAD to let them share."
            )
        case facts.CannotDivide():
            return "its bundles don't divide among the nodes. Use smaller bundles."


def _among(nodes: str, is_narrowed: bool) -> str:
    return f"{nodes} with its labels" if is_narrowed else nodes


def _choices(choices: facts.Choices, otherwise: str) -> str:
    if choices.guess:
        return f'Did you mean "{choices.guess}"?'
    return f"The cluster has: {', '.join(choices.known)}." if choices.known else otherwise


def _amount(amount: facts.Amount) -> str:
    return format_amount(amount.resource, amount.value)


def _amounts(amounts: Sequence[facts.Amount]) -> str:
    return " and ".join(
        f"a GPU of type {amount.resource.removeprefix(ACCELERATOR_PREFIX)}"
        if amount.resource.startswith(ACCELERATOR_PREFIX)
        else _amount(amount)
        for amount in amounts
    )


# Caveats about a cell's counts

KERNEL_IS_SILENT = "The kernel does not answer, so these counts may be out of date."
NESTED_IS_PARTIAL = "Ray lists only some of the nested tasks, so there may be more."


def frozen_worker(holding: Holding) -> str:
    holder = holding.holder.name
    return f"The worker of {holder} is frozen (process {holding.pid}). Force it to stop."
