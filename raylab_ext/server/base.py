"""What RayLab's handlers have in common."""

from http import HTTPStatus
from typing import Any, TypeVar

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from pydantic import BaseModel, ValidationError
from tornado import web

from ..jobs.service import Jobs
from ..records.errors import RayLabError, explain, to_problem
from ..records.wire import Problem
from ..service.service import Service
from .encoding import encode_json

Model = TypeVar("Model", bound=BaseModel)

MAX_BODY = 2**16

_STATUS = {
    "bad_profile": 400,
    "bad_request": 400,
    "unknown_environment": 400,
    "unknown_profile": 400,
    "forbidden": 403,
    "not_allowed": 403,
    "not_found": 404,
    "conflict": 409,
    "nodes_busy": 409,
    "start_cancelled": 409,
    "too_large": 413,
    "environment_unavailable": 422,
    "profile_unavailable": 422,
    "unsupported_platform": 501,
    "cluster_unreachable": 502,
    "dashboard_failed": 502,
    "dashboard_unavailable": 502,
    "token_refused": 502,
    "wrong_address": 502,
    "link_closed": 502,
    "release_failed": 502,
    "history_unavailable": 503,
    "kernel_busy": 504,
}


def status_of(error: RayLabError) -> int:
    return _STATUS.get(error.code, 500)


class RayLabHandler(JupyterHandler):
    auth_resource = "raylab"

    @property
    def service(self) -> Service:
        return self.settings["raylab_service"]  # type: ignore[no-any-return]

    @property
    def is_read(self) -> bool:
        return self.request.method in ("GET", "HEAD")

    def describe_action(self) -> str:
        """What this request does, for the message that refuses it."""
        return "watch Ray" if self.is_read else "change Ray"

    def jobs(self, cluster_id: str) -> Jobs:
        return self.service.manager.get(cluster_id).services.jobs

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, RayLabError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, RayLabError):
            self.set_status(status_of(error))
            problem = to_problem(error)
        else:
            status = HTTPStatus(status_code)
            has_message = isinstance(error, web.HTTPError) and error.log_message
            message = error.log_message % error.args if has_message else status.phrase
            if "not authorized" in message:
                message = f"Your account may not {self.describe_action()} here."
            problem = Problem(code=status.name.lower(), message=message)
        self.set_header("Content-Type", "application/json")
        self.finish(encode_json(problem))


class JsonHandler(RayLabHandler, APIHandler):
    """Every method of a subclass needs a login, and the consent of Jupyter's authorizer."""

    actions: dict[str, str] = {}
    """By method, what the authorizer is asked for, where that is not `read` or `write`."""

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & {method.lower() for method in cls.SUPPORTED_METHODS}:
            authorize: Any = authorized(action=cls.actions.get(name))
            setattr(cls, name, web.authenticated(authorize(vars(cls)[name])))

    async def prepare(self) -> None:  # type: ignore[override]
        # An open panel must not keep an idle server from being culled.
        self._track_activity = not self.is_read
        await super().prepare()

    def body(self, model: type[Model]) -> Model:
        if len(self.request.body) > MAX_BODY:
            raise RayLabError("too_large", f"A request's body has at most {MAX_BODY:,} bytes.")
        try:
            return model.model_validate_json(self.request.body.strip() or b"{}")
        except ValidationError as error:
            raise _bad_request(error, model) from None

    def query(self, model: type[Model]) -> Model:
        # JupyterLab adds the time to every address, to get past caches.
        names = (name for name in self.request.query_arguments if not name.isdigit())
        given = {name: self.get_query_argument(name) for name in names}
        try:
            return model.model_validate(given)
        except ValidationError as error:
            raise _bad_request(error, model) from None

    def answer(self, content: object, status: int = 200) -> None:
        self.set_status(status)
        self.finish(encode_json(content))

    def answer_nothing(self) -> None:
        self.set_status(204)
        self.finish()


def _bad_request(error: ValidationError, model: type[BaseModel]) -> RayLabError:
    hint = f"It takes {', '.join(model.model_fields)}."
    return RayLabError("bad_request", f"The request has a mistake: {explain(error)}.", hint)
