from itertools import permutations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext.failures.causes import Failure
from raylab_ext.queue.cells import build_cells
from raylab_ext.records.wire import CellRef, Counts
from raylab_ext.records.work import Actor, Demand, GroupReport, Holding, Node, RunReport
from raylab_ext.tasks.service.driver_work import DriverWork
from raylab_ext.waiting import wording
from raylab_ext.waiting.diagnosis import ClusterSnapshot, Diagnosis
from raylab_ext.waiting.feasibility import why_group_impossible, why_impossible
from raylab_ext.waiting.holders import make_holder

amounts = st.dictionaries(st.sampled_from(["CPU", "GPU", "disk"]), st.integers(1, 4), max_size=3)
totals = st.lists(amounts, min_size=1, max_size=3)


def nodes_of(supplies):
    return [Node(id=str(n), total=supply) for n, supply in enumerate(supplies)]


def group(need, waiting, blocked=0):
    counts = Counts(waiting=waiting)
    return GroupReport(name="f", demand=Demand(resources=need), counts=counts, blocked=blocked)


def message(wait):
    return wording.waiting(wait).message


def holds(need, supply):
    return all(supply.get(name, 0) >= amount for name, amount in need.items())


@given(
    totals, st.lists(st.tuples(st.integers(0, 2), amounts)), amounts, st.integers(1, 9), st.data()
)
def test_reasons_add_up_and_agree_with_placing_tasks_one_by_one(supplies, held, need, count, data):
    free, holdings = [dict(supply) for supply in supplies], []

    def take(position, wanted):
        if position < len(free) and holds(wanted, free[position]):
            free[position].update({name: free[position][name] - n for name, n in wanted.items()})
            return True
        return False

    for number, (position, resources) in enumerate(held):
        if take(position, resources):
            holder = make_holder("actor", str(number), "A", resources=resources)
            holdings.append(Holding(holder=holder, node_id=str(position)))
    blocked = data.draw(st.integers(0, count))
    reasons = Diagnosis(ClusterSnapshot(nodes_of(supplies), holdings)).tasks(
        group(need, count, blocked)
    )

    expected = {"infeasible": count}
    if any(holds(need, supply) for supply in supplies):
        placed = sum(any(take(p, need) for p in range(3)) for _ in range(count - blocked))
        expected = {"dependency": blocked, "starting": placed, "busy": count - blocked - placed}
    assert {r.reason: r.count for r in reasons} == {k: n for k, n in expected.items() if n}
    for reason in reasons:
        assert message(reason).endswith((".", "?"))
        assert all(need.keys() & holder.resources.keys() for holder in reason.holders)


@given(
    totals,
    st.lists(amounts.filter(bool), min_size=1, max_size=4),
    st.sampled_from(["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]),
)
def test_a_placement_group_is_impossible_exactly_when_no_assignment_fits(
    supplies, bundles, strategy
):
    def fits(assignment):
        used = len(set(assignment))
        if used != {"STRICT_PACK": 1, "STRICT_SPREAD": len(bundles)}.get(strategy, used):
            return False
        return all(
            sum(b.get(name, 0) for b, at in zip(bundles, assignment, strict=True) if at == position)
            <= supply.get(name, 0)
            for position, supply in enumerate(supplies)
            for name in ("CPU", "GPU", "disk")
        )

    possible = any(map(fits, product(range(len(supplies)), repeat=len(bundles))))
    assert (why_group_impossible(bundles, strategy, nodes_of(supplies)) is None) == possible


def test_what_is_free_goes_to_the_oldest_work():
    diagnosis = Diagnosis(ClusterSnapshot(nodes_of([{"GPU": 1}])))
    assert [r.count for r in diagnosis.tasks(group({"GPU": 0.1}, 11))] == [10, 1]
    assert [r.reason for r in diagnosis.tasks(group({"GPU": 1}, 1))] == ["busy"]


def test_an_autoscaler_that_can_add_a_fitting_node():
    snapshot = ClusterSnapshot(nodes_of([{"CPU": 1}]), addable=nodes_of([{"CPU": 1, "GPU": 4}]))
    assert [r.reason for r in Diagnosis(snapshot).tasks(group({"GPU": 4}, 1))] == ["scaling"]
    assert [r.reason for r in Diagnosis(snapshot).tasks(group({"CPU": 1}, 2))] == [
        "starting",
        "scaling",
    ]
    assert [r.reason for r in Diagnosis(snapshot).tasks(group({"GPU": 5}, 1))] == ["infeasible"]


@pytest.mark.parametrize(
    ("resources", "selectors", "words"),
    [
        ({"pannel": 1}, [], 'needs 1 "pannel", and no node has any. Did you mean "panel"?'),
        ({"GPU": 3}, [], "the largest has 2. Ask for less"),
        ({"memory": 2**33}, [], "needs 8 GB of memory on one node, and the largest has 4 GB."),
        ({"GPU": 1, "panel": 1}, [], 'needs 1 GPU and 1 "panel" on one node'),
        ({"GPU": 1}, [{"zone": "b"}], "no node with its labels has any"),
        ({}, [{"zone": "!in(a, b)"}], "The cluster has: a, b."),
        ({}, [{"zome": "a"}], 'Did you mean "zone"?'),
        ({"GPU": 1}, [{"zone": "c"}, {"zone": "!b"}], None),
    ],
)
def test_the_way_out(resources, selectors, words):
    nodes = [
        Node(id="1", total={"GPU": 2, "memory": 2**32}, labels={"zone": "a"}),
        Node(id="2", total={"panel": 4}, labels={"zone": "b"}),
    ]
    verdict = why_impossible(Demand(resources=resources, selectors=selectors), nodes)
    assert words in wording.impossible(verdict) if words else verdict is None


@pytest.mark.parametrize(
    ("kind", "last_line", "gpus", "simulated", "words"),
    [
        ("", "RuntimeError: No CUDA GPUs are available", 0, False, "Add num_gpus=1"),
        ("", "RuntimeError: No CUDA GPUs are available", 1, True, "simulated"),
        ("", "torch.OutOfMemoryError: CUDA out of memory. Tried", 1, False, "smaller batch"),
        ("", "torch.OutOfMemoryError: CUDA out of memory. Tried", 0.5, False, "Raise num_gpus"),
        ("OUT_OF_MEMORY", "", 0, False, "what had the memory"),
    ],
)
def test_hints(kind, last_line, gpus, simulated, words):
    text = f'ray::f()\n  File "f.py", line 1, in f\n    go()\n{last_line}\nMore\n'
    failure = Failure(kind or "TASK_EXECUTION_EXCEPTION", text)
    assert words in failure.hint(gpus, simulated)
    assert failure.cause == (last_line or "Killed because the node ran out of memory")


def test_shares_of_two_cards_do_not_add_up_and_each_cell_gets_its_own_words():
    cells = [CellRef(kernel_id="k", path="a", cell_id=str(n), execution_count=n) for n in (1, 2)]
    share = {"GPU": 0.6}
    holdings = [
        Holding(
            holder=make_holder("actor", id_, "M", idle=True, resources=share, cell=cells[0]),
            node_id="n",
        )
        for id_ in "ab"
    ]
    diagnosis = Diagnosis(
        ClusterSnapshot([Node(id="n", total={"GPU": 2}, free={"GPU": 0.8})], holdings)
    )
    third = Actor(id="c", name="M", demand=Demand(resources=share))
    start = "Waiting for 0.6 GPUs, held by 2 idle M actors from"
    assert message(diagnosis.actor(third, cells[0])).startswith(f"{start} this cell.")
    assert message(diagnosis.actor(third, cells[1])).startswith(f"{start} cell [1].")
    small = Actor(id="d", name="M", demand=Demand(resources={"GPU": 0.4}))
    assert diagnosis.actor(small).reason == "starting"


@pytest.mark.parametrize("is_busy", [None, False, True], ids=["unlisted", "resting", "busy"])
def test_more_actors_are_advised_only_behind_a_running_call(is_busy):
    actor = Actor(id="a", name="A", demand=Demand(), state="alive", is_busy=bool(is_busy))
    snapshot = ClusterSnapshot(actors={} if is_busy is None else {"a": actor})
    (reason,) = Diagnosis(snapshot).tasks(group({}, 1).model_copy(update={"actor_id": "a"}))
    assert ("add actors" in message(reason)) == bool(is_busy)


@pytest.mark.parametrize(
    ("kind", "name", "words"),
    [
        ("actor", "A", "2 A actors"),
        ("placement_group", "", "2 placement groups"),
        ("actor_group", "A", "2 actor groups A"),
    ],
)
def test_holders_of_one_name_are_counted(kind, name, words):
    holdings = [
        Holding(holder=make_holder(kind, id_, name, resources={"GPU": 1}), node_id="0")
        for id_ in "ab"
    ]
    (reason,) = Diagnosis(ClusterSnapshot(nodes_of([{"GPU": 2}]), holdings)).tasks(
        group({"GPU": 1}, 1)
    )
    assert f"held by {words} from another job. Let that end" in message(reason)


@pytest.mark.parametrize("names", list(permutations(["CPU", "GPU", "panel"])))
def test_sentences_do_not_depend_on_the_order_of_rays_resources(names):
    need = dict.fromkeys(names, 1)
    nodes = nodes_of([need, need])
    too_many = why_group_impossible([need] * 3, "PACK", nodes)
    assert "need 3 GPUs at once" in wording.impossible(too_many)
    too_large = why_group_impossible([need] * 2, "STRICT_PACK", nodes)
    assert '2 GPUs and 2 CPUs and 2 "panel"' in wording.impossible(too_large)
    holding = Holding(holder=make_holder("task", "t", "f", resources=need), node_id="0")
    (reason,) = Diagnosis(ClusterSnapshot(nodes[:1], [holding])).tasks(group(need, 1))
    assert message(reason).startswith("Waiting for a GPU,")


def test_a_pool_between_calls_gets_one_sentence():
    actors = {id_: Actor(id=id_, name="A", demand=Demand(), state="alive") for id_ in "ab"}
    actors["a"].is_busy = True
    calls = [group({}, 1).model_copy(update={"actor_id": id_}) for id_ in actors]
    diagnosis = Diagnosis(ClusterSnapshot(actors=actors))
    assert len({reason.cause for call in calls for reason in diagnosis.tasks(call)}) == 1


@pytest.mark.parametrize(
    ("held", "is_advised"),
    [({"CPU": 1, "GPU": 0.5}, True), ({"CPU": 1}, False), ({"CPU": 1, "GPU": 1}, False)],
    ids=["a GPU actor's CPU", "a CPU actor's CPU", "a GPU"],
)
def test_no_cpu_is_advised_where_a_gpu_actor_took_the_last(held, is_advised):
    holder = make_holder("actor", "a", "A", resources=held, releasable=True)
    snapshot = ClusterSnapshot(
        nodes_of([{"CPU": 1, "GPU": 1}]), [Holding(holder=holder, node_id="0")]
    )
    (reason,) = Diagnosis(snapshot).tasks(group({"CPU": 1, "GPU": 0.5}, 1))
    assert ("num_cpus=0" in message(reason)) == is_advised


@pytest.mark.parametrize(
    ("holders", "gpus", "expected_end"),
    [
        (["task"] * 4, 1, 9),
        (["actor"] * 3 + ["task"], 1, 9),
        (["actor"] * 3, 1, 9),
        (["actor"] * 4, 1, None),
        ([], 5, None),
    ],
    ids=["own tasks", "beside actors", "between two tasks", "behind actors", "infeasible"],
)
def test_no_end_is_foretold_for_work_that_waits_for_the_user(holders, gpus, expected_end):
    times = {"started_at": 0, "ended_at": None, "expected_end": 9}
    made = {"groups": [group({"GPU": gpus}, 3)], "actors": [], "placement_groups": []}
    run = RunReport(id="r", run_id=1, cell_id="c", execution_count=1, **times, **made)
    work = DriverWork("k", "a.ipynb", "local", {1: run})
    common = {"resources": {"GPU": 1}, "cell": work.cell(run)}
    holdings = [
        Holding(
            holder=make_holder(kind, str(n), "f", releasable=kind == "actor", **common),
            node_id="0",
            run_id=1,
        )
        for n, kind in enumerate(holders)
    ]
    (cell,) = build_cells([work], ClusterSnapshot(nodes_of([{"GPU": 4}]), holdings), None)
    assert cell.expected_end == expected_end


@pytest.mark.parametrize(
    ("running", "actors", "expected"),
    [
        (0, 0, [(1, "Starting a worker.")]),
        (1, 0, [(1, "Starting a worker.")]),
        (2, 0, [(1, "Waiting for a GPU, behind earlier work.")]),
        (1, 1, [(1, "Waiting for a GPU, behind earlier work.")]),
    ],
)
def test_work_that_ray_has_yet_to_list_takes_its_gpus(running, actors, expected):
    def run(number, tasks, actors=()):
        ids = {"id": str(number), "run_id": number, "cell_id": str(number)}
        times = {"started_at": number, "ended_at": None, "expected_end": None}
        made = {"groups": [tasks], "actors": list(actors), "placement_groups": []}
        return RunReport(execution_count=number, **ids, **times, **made)

    gpu = Demand(resources={"GPU": 1})
    brokered = gpu.model_copy(update={"kind": "any_of"})
    first = GroupReport(name="f", demand=brokered, counts=Counts(running=running))
    models = [Actor(id="a", name="Model", demand=gpu)] * actors
    runs = {1: run(1, first, models), 2: run(2, group({"GPU": 1}, 1))}
    snapshot = ClusterSnapshot(nodes_of([{"GPU": 2}]), has_listing=False)
    *_, cell = build_cells([DriverWork("k", "a.ipynb", "local", runs)], snapshot, None)
    assert [(wait.count, wait.message) for wait in cell.waiting] == expected
