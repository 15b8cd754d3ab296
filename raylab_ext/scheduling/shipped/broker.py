"""The broker: an actor that places the calls that Ray's scheduler can't place by itself.

Each driver has one. The refs that users hold are those of calls on this actor, so `ray.get`,
`ray.wait` and `ray.cancel` work on them as usual. The broker owns every task and placement group
that it creates, so all of them end when the driver does.
"""

import asyncio
import functools
import itertools
import os
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import ray

from .cancels import Cancels
from .gang import Gang
from .groups.actor_gang import ActorGang
from .pools import Job, Pools, Recipe, SetupError
from .race import Options, Race, Reporter, wait_until_ready
from .ranks import RankLocation
from .removals import PlacementGroupRemover
from .serialization import Call, SerializedValue
from .whole_node import DrainManager, for_new_node, with_thread_counts

G = TypeVar("G", bound=Gang)

_FIRST_REQUEST_LEAD = 0.03
"""How many seconds the first alternative is given before the others are submitted."""


class Retries(NamedTuple):
    limit: int
    """The most retries, or -1 for no limit."""
    exceptions: Any
    """Ray's `retry_exceptions`."""

    def apply_to(self, error: BaseException) -> bool:
        if not isinstance(error, ray.exceptions.RayTaskError):
            final = ray.exceptions.TaskCancelledError | ray.exceptions.RuntimeEnvSetupError
            return isinstance(error, ray.exceptions.RayError) and not isinstance(error, final)
        if isinstance(self.exceptions, list | tuple):
            return isinstance(error.cause, tuple(self.exceptions))
        return bool(self.exceptions)


def _cancellable(method: Any) -> Any:
    """Lets the broker's `cancel` method reach the calls of this method, and reports their ends."""

    @functools.wraps(method)
    async def run(self: Any, *args: Any) -> Any:
        report = self._reporter()
        try:
            result = await self._cancels.run(method(self, *args))
        except Exception as error:
            report("ended", _outcome_of(error, is_raised=True))
            raise
        report("ended", _outcome_of(result))
        return result

    return run


def _unless_saved(method: Any) -> Any:
    """Lets the broker's `answer` method end a held call, which until then reserves nothing."""

    @functools.wraps(method)
    async def run(self: Any, call_fields: Any, *args: Any) -> Any:
        if Call(*call_fields).is_held:
            task_id = ray.get_runtime_context().get_task_id()
            try:
                saved = await self._answers[task_id]
            finally:
                del self._answers[task_id]
            if saved:
                results = [SerializedValue(serialized) for serialized in saved]
                return results if results[1:] else results[0]
        return await method(self, call_fields, *args)

    return run


def _outcome_of(result: Any, *, is_raised: bool = False) -> tuple[str, str]:
    error = result[0] if type(result) is list and result else result
    if isinstance(error, ray.exceptions.TaskCancelledError):
        return "TASK_CANCELLED", ""
    if is_raised or isinstance(error, ray.exceptions.RayTaskError):
        return "TASK_EXECUTION_EXCEPTION", str(error)
    return "finished", ""


class _raylab_Broker:
    def __init__(self, name: str) -> None:
        # The broker reads the result of every task that it owns. Any other failure is that of an
        # argument, and only the driver knows whether the user has handled it.
        os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"
        self._name = name
        self._ids = (f"{name[-12:]}-{n}" for n in itertools.count())
        self._races: dict[str, Race] = {}
        self._gangs: dict[str, Any] = {}
        self._drains = DrainManager()
        self._pools = Pools(name, self._ids)
        self._remover = PlacementGroupRemover()
        self._cancels = Cancels()
        self._answers: dict[str, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        self._news: deque[tuple[str, str, Any]] = deque(maxlen=100_000)
        self._has_news = asyncio.Event()

    # Users' calls

    # `any_of`, `whole_node` and `setup` take their `Call`, `Recipe` and `Retries` as plain tuples,
    # because pickling a class by value is slow.

    @_cancellable
    @_unless_saved
    async def any_of(self, call_fields: Any, requests: Sequence[Options], retries: Any) -> Any:
        async def submit(race: Race) -> None:
            race.submit(requests[0])
            # The first alternative is usually free, and each of the others would start a worker for
            # nothing.
            await asyncio.sleep(_FIRST_REQUEST_LEAD)
            if race.winner is None:
                for options in requests[1:]:
                    race.submit(options)

        return await self._race(Call(*call_fields), submit, Retries(*retries))

    @_cancellable
    @_unless_saved
    async def whole_node(self, call_fields: Any, requests: Sequence[Options], retries: Any) -> Any:
        """Each request asks for all the CPUs of any one of the nodes in its label selector.

        A request without CPUs is for a node that has yet to be added.
        """
        call = Call(*call_fields)

        async def submit(race: Race) -> None:
            await wait_until_ready(call.dependencies)
            sized = requests if requests[0].get("num_cpus") else [await for_new_node(requests[0])]
            node_ids = []
            for options in sized:
                selector = options["label_selector"]["ray.io/node-id"]
                node_ids += selector.removeprefix("in(").removesuffix(")").split(",")
                race.submit(with_thread_counts(options, options["num_cpus"]))
            await self._drains.drain_until_won(self._name, race, sized[0], node_ids)

        return await self._race(call, submit, Retries(*retries))

    @_cancellable
    @_unless_saved
    async def setup(self, call_fields: Any, recipe: Any, retry_fields: Any, name: str) -> Any:
        call, retries = Call(*call_fields), Retries(*retry_fields)
        task_id = ray.get_runtime_context().get_task_id()
        job = Job(call, name, retries.limit, self._reporter())

        async def attempt() -> Any:
            pool = self._pools.pool(Recipe(*recipe))
            serialized = await pool.attempt(job, lambda: self._cancels.is_forced(task_id))
            results = [SerializedValue(result) for result in serialized]
            return results if call.num_returns > 1 else results[0]

        async def run() -> Any:
            try:
                return await _with_retries(attempt, retries)
            except SetupError as failure:
                raise failure.args[0].with_traceback(None) from None

        return await _returning_task_errors(run(), call.num_returns)

    @_cancellable
    @_unless_saved
    async def gang(self, call: Call, shape: tuple[int, Options, Options], retries: Retries) -> Any:
        report, attempts = self._reporter(), itertools.count()

        async def attempt() -> Any:
            restarts = next(attempts), retries.limit
            gang = await self._new_gang(Gang, next(self._ids), call, shape, restarts)
            try:
                return await gang.run(call, report)
            finally:
                self._gangs.pop(gang.id).end()

        return await _returning_task_errors(_with_retries(attempt, retries))

    @_cancellable
    async def create_group(self, group_id: str, call: Call, shape: Any, runs_cells: bool) -> Any:
        """Returns the id of its placement group."""
        report = self._reporter()

        async def create() -> str:
            gang = await self._new_gang(ActorGang, group_id, call, shape)
            gang.runs_cells = runs_cells
            try:
                await gang.create(call, report)
            except BaseException:
                self._gangs.pop(group_id).end()
                raise
            report("group", (gang.group_id, runs_cells))
            return gang.group_id

        return await _returning_task_errors(create())

    @_cancellable
    async def call_group(self, group_id: str, call: Any, name: str, after: Sequence[Any]) -> Any:
        """Calls a method on every actor of a group.

        `after` holds the refs of the group's creation and of its previous call. Waiting for them
        keeps the calls in order.
        """
        task_id, report = ray.get_runtime_context().get_task_id(), self._reporter()
        if not isinstance(failure := await _returning_task_errors(after[0]), str):
            return failure
        await wait_until_ready([*after, *Call(*call).dependencies])
        gang = self._gangs.get(group_id)
        if not gang or gang.has_ended:
            raise ray.exceptions.RayActorError(
                error_msg="This group of actors has ended: a rank failed, or it was released."
            )
        async with gang.lock:
            try:
                work = gang.call(
                    Call(*call), name, report, lambda: self._cancels.is_forced(task_id)
                )
                return await _returning_task_errors(work)
            finally:
                gang.post("over", task_id)

    async def end_group(self, group_id: str, after: Sequence[Any]) -> None:
        """Unless `after` is empty, the calls that were made and not cancelled finish first."""
        await wait_until_ready(after)
        if gang := self._gangs.get(group_id):
            if after and not gang.is_stopping:
                async with gang.lock:
                    pass
            self._gangs.pop(group_id, gang).end()

    # From the driver

    async def cancel(self, task_ids: Sequence[str], force: bool) -> None:
        """Cancels calls in the order given. `force` kills their workers, as it does for a task."""
        for task_id in task_ids:
            self._cancels.cancel(task_id, force=force)

    async def read_letters(self, group_id: str) -> list[tuple[Any, ...]]:
        """Waits for letters about the ranks of `%%ray`, and returns them. They are:

        - `rank`, a rank, and its pickled output.
        - `waiting` or `broken`, and each rank's reading. Some wait for others, or did so in vain.
        - `renewed`, and why the process groups could not be made again, or else None.
        - `over`, and the id of a call that has ended.
        - `died`, a rank, its actor's id, and the type and the text of Ray's error.
        - `ended`.
        """
        gang = self._gangs.get(group_id)
        return await gang.read_letters() if gang else [("ended",)]

    async def mark_over(self, group_id: str, task_id: str) -> None:
        """A call that was cancelled before it began has left no letter of its own."""
        if gang := self._gangs.get(group_id):
            gang.post("over", task_id)

    async def complete(self, group_id: str, rank: int, line: str) -> Any:
        return await self._gangs[group_id].complete(rank, line)

    async def release(self, actor_id: str) -> None:
        self._pools.release(actor_id)

    async def answer(self, task_id: str, saved: Sequence[Any] | None) -> None:
        """Gives a held call its saved results in serialized form, or with None lets it run."""
        if not self._answers[task_id].done():
            self._answers[task_id].set_result(saved)

    async def news(self) -> list[tuple[str, str, Any]]:
        """Waits until there are reports that the driver has not read, and returns them.

        A report is the task id of a user's call, a role, and its subject, which is mostly an id:

        - `body`: a task that runs the user's code.
        - `support`: a task, actor or placement group that was created for the call. A task is
          reported again as `body` once it is known to run the user's code.
        - `ranks`: the ids of each rank's body and actor, in rank order.
        - `rank_finished`: a rank's body that has returned.
        - `rank_failed`: a rank's body, with the type and the text of its error. The likeliest cause
          comes first, and ranks that merely lost a peer are left out.
        - `ranks_ended`: has no subject. The ranks that were not reported as either were stopped.
        - `group`: the placement group of a group of actors, once all of them are created, and
          whether they are the ranks of `%%ray`.
        - `worker`: the actor id, the `setup` function's name and the new state of a loaded worker.
        - `setup`: the task in which such a worker runs that function.
        - `failed_setup`: such a task, whose failure is that of the call.
        - `call`: the spec and the arguments of a call that a task has made.
        - `ended`: `finished` or the type of the call's error, and that error's text.
        - `echo`: a token that was passed to `echo`. It belongs to no call.
        """
        await self._has_news.wait()
        self._has_news.clear()
        return [self._news.popleft() for _ in range(len(self._news))]

    async def echo(self, token: str) -> None:
        """Adds a token to the news. A driver that has read it has read every earlier report."""
        self._news.append(("", "echo", token))
        self._has_news.set()

    # From workers

    async def describe(self, refs: Sequence[Any], spec: Any, arguments: str) -> None:
        """Tells the driver of a task's call on this broker, whose ref is the one in `refs`."""
        report = self._reporter(refs[0].task_id().hex())
        report("call", (spec, arguments))
        try:
            await wait_until_ready(refs)
        finally:  # This counts only if the call has reported no end of its own.
            report("ended", ("TASK_CANCELLED", ""))

    async def claim(self, race_id: str, request: int) -> bool:
        return race_id in self._races and await self._races[race_id].claim(request)

    async def hold_cpu(self, race_id: str, number: int) -> None:
        await self._drains.hold_cpu(race_id, number)

    async def next_order(self, worker_id: str) -> int:
        return await self._pools.next_order(worker_id)

    async def rank_order(self, gang_id: str, position: int, reply: Any) -> Any:
        gang = self._gangs.get(gang_id)
        return gang and not gang.has_ended and await gang.lines[position].exchange(reply)

    async def post(self, gang_id: str, position: int, letter: bytes, last_reading: Any) -> None:
        if gang := self._gangs.get(gang_id):
            gang.post_for_rank(position, letter, last_reading)

    async def kill_loaded(self, worker_id: str) -> None:
        self._pools.allow_kill(worker_id)

    async def rendezvous(
        self, gang_id: str, position: int, location: RankLocation
    ) -> dict[str, str]:
        gang: Gang = self._gangs[gang_id]
        return await gang.rendezvous(position, location)

    async def _race(
        self, call: Call, submit: Callable[[Race], Awaitable[None]], retries: Retries
    ) -> Any:
        task_id, report = ray.get_runtime_context().get_task_id(), self._reporter()

        async def attempt() -> Any:
            race = Race(self._name, next(self._ids), call, report)
            self._races[race.id] = race
            submitting = asyncio.ensure_future(submit(race))
            try:
                await asyncio.wait([submitting, race.result], return_when="FIRST_COMPLETED")
                if submitting.done():
                    submitting.result()
                results = [
                    SerializedValue(serialized) for serialized in await asyncio.shield(race.result)
                ]
                return results if call.num_returns > 1 else results[0]
            finally:
                submitting.cancel()
                await race.cancel(lambda: self._cancels.is_forced(task_id))
                self._drains.end(race)
                del self._races[race.id]

        return await _returning_task_errors(_with_retries(attempt, retries), call.num_returns)

    async def _new_gang(
        self, kind: type[G], gang_id: str, call: Call, shape: Any, restarts: Any = (0, 0)
    ) -> G:
        # The arguments are awaited first. Otherwise the gang could reserve the GPUs that the task
        # of one of its arguments is waiting for.
        await wait_until_ready(call.dependencies)
        size, bundle, options = shape
        gang = kind(self._name, gang_id, size, bundle, options, self._remover, restarts)
        self._gangs[gang_id] = gang
        return gang

    def _reporter(self, task_id: str = "") -> Reporter:
        """Returns a function that adds reports about a call, or the current one, to the news."""
        task_id = task_id or ray.get_runtime_context().get_task_id()

        def report(role: str, subject: Any) -> None:
            self._news.append((task_id, role, subject))
            self._has_news.set()

        return report


async def _returning_task_errors(work: Awaitable[Any], num_returns: int = 1) -> Any:
    """Awaits `work`, and returns a task's error instead of raising it.

    Ray stores a returned `RayTaskError` as the call's failure, and then adds none of the broker's
    frames to the traceback.
    """
    try:
        return await work
    except ray.exceptions.RayTaskError as error:
        failure = ray.exceptions.RayTaskError("", str(error), error.cause)
        return [failure] * num_returns if num_returns > 1 else failure


async def _with_retries(attempt: Callable[[], Awaitable[Any]], retries: Retries) -> Any:
    for retried in itertools.count():
        try:
            return await attempt()
        except Exception as error:
            if retried == retries.limit or not retries.apply_to(error):
                raise
    raise AssertionError


Broker = ray.remote(num_cpus=0, max_concurrency=50_000, enable_task_events=False)(_raylab_Broker)
