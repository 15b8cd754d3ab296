"""The broker's side of `setup`: pools of loaded workers, and the calls that wait for them.

A pool serves the calls that have the same `setup` function and the same needs. They wait in one
queue, and a worker is given a call only when it is free, so none waits behind a slow one.
"""

import asyncio
import itertools
import re
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import ray

from ...ray_internals.core_calls import cancel_soon, has_died
from ...ray_internals.worker.slots import actor_id_of
from ...ray_internals.worker.waiting_requests import Request, read_rooms, read_waiting_requests
from .cancels import as_no_child
from .eviction import NodeRoom, Place, choose_evicted
from .loaded_worker import END, loaded_actor
from .race import Options, Reporter, wait_until_ready
from .serialization import Call

_POOL_LABEL = "raylab.io/pool"
"""No node has this label. A worker's request names it, so that its broker can recognise it."""
_CHECK_INTERVAL = 0.1
_REQUESTS_MAX_AGE = 1.2
"""Ray may list a request for this many seconds after it has been granted."""
_EXIT_TIMEOUT, _FORCED_EXIT_TIMEOUT = 10, 2
"""A worker that hasn't obeyed the order to exit after this many seconds is killed anyway."""
_STARTING_TIME = 5
"""A worker that was asked for more seconds ago than this is taken to be waiting for room."""
_QUIET, _LONGEST_BURST = 0.2, 10
_BROKEN_GPU = re.compile(
    r"(?:CUDA|HIP) error(?!: out of memory)|CUDA_ERROR_(?!OUT_OF)|cudaError(?!MemoryAlloc)"
    r"|CU(?:BLAS|DNN)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR)"
)
"""After such an error, every further use of the GPU by the same process may fail."""

State = Literal["asked", "loading", "busy", "idle", "ended"]


class Recipe(NamedTuple):
    """How to make a pool's workers."""

    key: str
    family: str | None
    """What stays the same when `setup` is edited, if that is known."""
    label: str
    setup: Any
    """A ref to the function."""
    requests: Sequence[Options]
    """The options of a worker, for each alternative."""
    room: Sequence[int]
    """For each alternative, how many workers the cluster had room for, were it idle."""
    can_grow: bool
    """Whether more than that may be asked for, since their resources limit their number."""
    idle_seconds: float
    max_calls: int


class SetupError(Exception):
    """Holds the error of a failed `setup`, to which no call's retries apply."""


class Job:
    """A user's call."""

    def __init__(self, call: Call, name: str, retries: int, report: Reporter) -> None:
        self.call, self.name, self.retries, self.report = call, name, retries, report
        self.ended: asyncio.Future[Any] = asyncio.Future()
        """The outcome of its latest attempt, which is an error or the ref of its results."""
        self.worker: Worker | None = None
        self.body: Any = None


class Worker:
    def __init__(self, worker_id: str, alternative: int, actor: Any) -> None:
        self.id, self.alternative, self.actor = worker_id, alternative, actor
        self.actor_id = actor_id_of(actor)
        self.state: State = "asked"
        self.since = time.monotonic()
        self.place: Place | None = None
        self.calls = 0
        self.orders: asyncio.Queue[int] = asyncio.Queue()
        self.may_be_killed = asyncio.Event()
        self.report: Reporter = lambda role, subject: None


class Pool:
    def __init__(self, pools: "Pools", pool_id: str, recipe: Recipe) -> None:
        self.id, self.recipe = pool_id, recipe
        self.jobs: dict[Job, None] = {}
        """All its unfinished calls, including those that wait for their arguments."""
        self.workers: list[Worker] = []
        self.is_replaced = False
        self._pools = pools
        self._queue: dict[Job, None] = {}
        self._arrivals = self._crashes = 0
        self._has_failed = False
        """Whether `setup` has failed for the calls in the queue. No worker is added meanwhile."""

    def in_state(self, *states: State) -> list[Worker]:
        return [worker for worker in self.workers if worker.state in states]

    @property
    def spare(self) -> list[Worker]:
        """The workers that hold resources, and that no call needs."""
        return [] if self._queue else self.in_state("idle", "loading")

    async def attempt(self, job: Job, is_forced: Callable[[], bool]) -> Any:
        """Runs a call once, and returns its serialized results."""
        if job.body:
            job.report("support", job.body.task_id().hex())  # This marks a new attempt.
            job.ended = asyncio.Future()
        self.jobs[job] = None
        self._arrivals += 1
        try:
            await wait_until_ready(job.call.dependencies)
            if not job.ended.done():
                self._queue[job] = None
                self.adjust()
            outcome = await asyncio.shield(job.ended)
        except asyncio.CancelledError:
            await self._cancel(job, is_forced)
            raise
        finally:
            del self.jobs[job]
        if isinstance(outcome, BaseException):
            raise outcome
        return await outcome

    def end(self, worker: Worker, timeout: float = _EXIT_TIMEOUT) -> None:
        if worker.state != "ended":
            self.workers.remove(worker)
            if worker.place:
                self._set_state(worker, "ended")
            worker.state = "ended"
            self._pools.dismiss(worker, timeout)

    async def _cancel(self, job: Job, is_forced: Callable[[], bool]) -> None:
        """As for a task, the call is not over until its code has stopped."""
        self._queue.pop(job, None)
        if worker := job.worker:
            worker.orders.put_nowait(worker.calls)
            cancel_soon(job.body)  # This cancels the tasks that it has submitted.
            while not job.ended.done():
                if is_forced():
                    self.end(worker, _FORCED_EXIT_TIMEOUT)
                await asyncio.wait([job.ended], timeout=0.1)
        if not self._queue:
            for worker in self.in_state("loading"):
                self.end(worker)
        self.adjust()

    def adjust(self) -> None:
        """Gives calls to free workers, and asks for one more worker for each call that is left."""
        for worker in sorted(self.in_state("idle"), key=lambda worker: -worker.since):
            if has_died(worker.actor_id):
                self.end(worker)
            elif self._queue:
                self._start_next(worker)
        wanted = 0 if self._has_failed else max(0, len(self._queue) - len(self.in_state("loading")))
        for alternative, room in enumerate(self.recipe.room):
            own = [worker for worker in self.workers if worker.alternative == alternative]
            asked = [worker for worker in own if worker.state == "asked"]
            most = max(room - len(own) + len(asked), self.recipe.can_grow)
            for worker in asked[wanted:]:
                self.end(worker)
            for _ in range(min(wanted, most) - len(asked)):
                self._add_worker(alternative)

    def _add_worker(self, alternative: int) -> None:
        options = self.recipe.requests[alternative]
        selector = {**(options.get("label_selector") or {}), _POOL_LABEL: f"!{self.id}"}
        actors = loaded_actor.options(**{**options, "label_selector": selector})
        worker_id = next(self._pools.ids)
        worker = Worker(worker_id, alternative, actors.remote(self._pools.broker, worker_id))
        self.workers.append(worker)
        self._pools.workers[worker_id] = worker
        self._pools.spawn(self._load(worker))

    async def _load(self, worker: Worker) -> None:
        loading = None
        try:
            place = Place(*await worker.actor.locate.remote())
            if worker.state == "ended":
                return
            worker.place, worker.report = place, next(iter(self._queue)).report
            loading = worker.actor.load.options(name=self.recipe.label).remote(self.recipe.setup)
            self._set_state(worker, "loading")
            worker.report("setup", loading.task_id().hex())
            self.adjust()
            await loading
        except Exception as error:  # noqa: BLE001 - it becomes the calls' error
            if not _is_death(error):
                await self._let_others_start(worker)
            if worker.state != "ended":
                self.end(worker)
                await self._note_failure(error, loading)
            return
        self._crashes = 0
        self._carry_on(worker)

    async def _let_others_start(self, failed: Worker) -> None:
        """A failure withdraws the requests for workers, among them those that are just starting.

        The failed worker keeps its resources meanwhile, so that no other tries in its place.
        """
        while failed.state != "ended":
            asked = self.in_state("asked")
            if all(time.monotonic() - worker.since > _STARTING_TIME for worker in asked):
                return
            await asyncio.sleep(_CHECK_INTERVAL)

    async def _note_failure(self, error: BaseException, loading: Any) -> None:
        """The calls fail only if no other worker loads.

        A worker that has died is replaced as often as a task would be retried.
        """
        self._crashes += _is_death(error)
        retries = next(iter(self._queue)).retries if self._queue else 0
        if self._has_failed or (_is_death(error) and (retries < 0 or self._crashes <= retries)):
            self.adjust()
            return
        self._has_failed, is_told = True, False
        self.adjust()
        while self.workers and self._queue:
            if self.in_state("busy") and not is_told:
                is_told, cause = True, getattr(error, "cause", error)
                text = f"{self.recipe.label} failed in one worker, so others run its calls"
                print(f"[RayLab] {text}: {cause!r}", file=sys.stderr)
            await asyncio.sleep(_CHECK_INTERVAL)
        if self._queue and not is_told:
            await self._fail_all(_as_of_task(error), loading)
        self._has_failed, self._crashes = False, 0
        self.adjust()

    async def _fail_all(self, error: BaseException, loading: Any) -> None:
        """Waits for calls that are still being submitted, each of which would load again."""
        deadline, arrivals = time.monotonic() + _LONGEST_BURST, None
        while arrivals != self._arrivals and time.monotonic() < deadline:
            arrivals = self._arrivals
            await asyncio.sleep(_QUIET)
        if loading and self._queue:  # The first call shows the log.
            next(iter(self._queue)).report("body", loading.task_id().hex())
        self._queue.clear()
        for job in self.jobs:
            if not job.ended.done() and not job.worker:
                if loading:
                    job.report("failed_setup", loading.task_id().hex())
                job.ended.set_result(SetupError(error))

    def _start_next(self, worker: Worker) -> None:
        job = next(iter(self._queue))
        del self._queue[job]
        call, worker.calls = job.call, worker.calls + 1
        job.body, results = as_no_child(
            worker.actor.run.options(name=job.name, num_returns=2).remote,
            worker.calls,
            (call.keys, call.num_returns),
            [call.target],
            call.arguments,
            *call.dependencies,
        )
        job.worker = worker
        worker.report = job.report
        self._set_state(worker, "busy")
        job.report("body", job.body.task_id().hex())
        self._pools.spawn(self._finish(worker, job, results))

    async def _finish(self, worker: Worker, job: Job, results: Any) -> None:
        outcome = results
        try:
            try:
                await job.body
            except ray.exceptions.TaskCancelledError:
                await worker.actor.locate.remote()  # Ray may say so before the code has stopped.
                raise
        except Exception as error:  # noqa: BLE001 - it becomes the call's error
            outcome = _as_of_task(error)
            is_raised = isinstance(error, ray.exceptions.RayTaskError)
            if _BROKEN_GPU.search(str(error)) if is_raised else _is_death(error):
                self.end(worker)
        if worker.calls == self.recipe.max_calls:
            self.end(worker)
        job.worker = None
        self._carry_on(worker)
        job.ended.set_result(outcome)

    def _carry_on(self, worker: Worker) -> None:
        if worker.state != "ended":
            if self._queue:
                self._start_next(worker)
            else:
                self._set_state(worker, "idle")
        self.adjust()

    def _set_state(self, worker: Worker, state: State) -> None:
        worker.state, worker.since = state, time.monotonic()
        worker.report("worker", (worker.actor_id, self.recipe.label, state))


class Pools:
    """A broker's pools. This also ends the idle workers that are old or in the way."""

    def __init__(self, broker: str, ids: Iterator[str]) -> None:
        self.broker, self.ids = broker, ids
        self.workers: dict[str, Worker] = {}
        """By id, until each has been killed."""
        self._pools: dict[str, Pool] = {}
        self._evicted: dict[Worker, None] = {}
        self._background: set[asyncio.Task[None]] = set()

    def pool(self, recipe: Recipe) -> Pool:
        if not self._pools:
            self.spawn(self._watch())
        if recipe.key not in self._pools:
            self._pools[recipe.key] = Pool(self, next(self.ids), recipe)
        for pool in self._pools.values():
            if recipe.family and pool.recipe.family == recipe.family:
                pool.is_replaced = pool.recipe.key != recipe.key
        self._pools[recipe.key].recipe = recipe
        return self._pools[recipe.key]

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = as_no_child(asyncio.get_running_loop().create_task, work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def next_order(self, worker_id: str) -> int:
        worker = self.workers.get(worker_id)
        return await worker.orders.get() if worker else END

    def allow_kill(self, worker_id: str) -> None:
        if worker := self.workers.get(worker_id):
            worker.may_be_killed.set()

    def release(self, actor_id: str) -> None:
        for pool in self._pools.values():
            for worker in pool.in_state("loading", "busy", "idle"):
                if worker.actor_id == actor_id:
                    pool.end(worker)
                    pool.adjust()

    def dismiss(self, worker: Worker, timeout: float) -> None:
        worker.orders.put_nowait(END)
        self.spawn(self._kill(worker, timeout))

    async def _kill(self, worker: Worker, seconds: float) -> None:
        if worker.place and not has_died(worker.actor_id):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await worker.may_be_killed.wait()
        await asyncio.to_thread(ray.kill, worker.actor)
        worker.since = time.monotonic()
        del self.workers[worker.id]

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_INTERVAL)
            with suppress(ray.exceptions.RayError, OSError):  # The GCS may be restarting.
                await self._evict()
            for key, pool in list(self._pools.items()):
                for worker in pool.spare:
                    is_old = time.monotonic() - worker.since > pool.recipe.idle_seconds
                    is_expired = is_old and worker.state == "idle"
                    if is_expired or pool.is_replaced or has_died(worker.actor_id):
                        pool.end(worker)
                if not (pool.jobs or pool.workers):
                    del self._pools[key]
            if not self._pools:
                return

    async def _evict(self) -> None:
        if not any(pool.spare for pool in self._pools.values()):
            return
        listed = await asyncio.to_thread(read_waiting_requests)
        if not any(map(self._still_waiting, listed)):
            return
        nodes = [NodeRoom(*fields) for fields in await asyncio.to_thread(read_rooms)]
        since = time.monotonic() - _REQUESTS_MAX_AGE
        self._evicted = {w: None for w in self._evicted if w.id in self.workers or w.since > since}
        spare = [(worker, pool) for pool in self._pools.values() for worker in pool.spare]
        spare.sort(key=lambda pair: (pair[0].state == "idle", pair[0].since))
        chosen = choose_evicted(
            [request._replace(amount=self._still_waiting(request)) for request in listed],
            nodes,
            {worker.id: worker.place for worker, _ in spare if worker.place},
            [worker.place for worker in self._evicted if worker.place],
        )
        for worker, pool in spare:
            if worker.id in chosen:
                self._evicted[worker] = None
                pool.end(worker)

    def _still_waiting(self, request: Request) -> int:
        """Of its own requests, a broker knows better than Ray's list how many there are."""
        for name, _, values in itertools.chain(*request.selectors):
            if name == _POOL_LABEL and values[0].startswith(self.broker[-12:]):
                pools = (pool for pool in self._pools.values() if pool.id == values[0])
                return min(request.amount, sum(len(pool.in_state("asked")) for pool in pools))
        return request.amount


def _is_death(error: BaseException) -> bool:
    kinds = ray.exceptions.RayActorError | ray.exceptions.OutOfMemoryError
    return isinstance(error, kinds) and not isinstance(error, ray.exceptions.RayTaskError)


def _as_of_task(error: BaseException) -> BaseException:
    """Users wrote no actor, so a worker's death is told as that of a task's worker."""
    if _is_death(error) and not isinstance(error, ray.exceptions.OutOfMemoryError):
        crash: BaseException = ray.exceptions.WorkerCrashedError()
        crash.__cause__ = error
        return crash
    return error
