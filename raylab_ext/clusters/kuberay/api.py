"""The Kubernetes API, through kr8s, with its failures as RayLab's errors."""

import asyncio
import json
import time
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self

from ...records.errors import RayLabError, ignoring

Resource = dict[str, Any]

ROLE_HINT = "Give this account the Role on the KubeRay page of RayLab's manual."
_GROUPS = {"rayclusters": "ray.io", "jobs": "batch"}
_STRICT = {"fieldValidation": "Strict"}
"""Without this, an older KubeRay would drop `authOptions`, and leave the cluster open."""
_TIMEOUT = 20


class Kubernetes:
    def __init__(self, api: Any, namespace: str) -> None:
        self._api, self.namespace = api, namespace
        self._lock = asyncio.Lock()
        """A refusal makes kr8s close the connections that other calls use."""
        self._clock_skew = 0.0

    @classmethod
    async def connect(cls, context: str | None, namespace: str | None) -> Self:
        try:
            import httpx
            import kr8s.asyncio
        except ImportError:
            hint = "Install raylab-ext[kubernetes] in the Jupyter server's environment."
            raise RayLabError("profile_unavailable", "KubeRay needs kr8s.", hint) from None
        try:
            async with asyncio.timeout(_TIMEOUT):
                # kr8s's factory shares clients, and without a context returns that of any other.
                api = await kr8s.asyncio.Api(context=context, bypass_factory=True)
        except (httpx.HTTPError, kr8s.APITimeoutError, kr8s.ServerError, TimeoutError) as error:
            raise _no_answer(error) from None
        except (ValueError, LookupError, OSError, RuntimeError) as error:
            message = f"There are no credentials for Kubernetes: {error}."
            hint = "Set KUBECONFIG for the Jupyter server, or give its pod a service account."
            raise RayLabError("profile_unavailable", message, hint) from None
        return cls(api, namespace or api.namespace)

    @property
    def is_inside(self) -> bool:
        """Whether this process is in a pod, and uses that pod's service account."""
        return not self._api.auth.active_context

    def age(self, timestamp: str) -> float:
        """The seconds since a time in a resource, on the API server's clock. It may be 1 short."""
        return time.time() + self._clock_skew - datetime.fromisoformat(timestamp).timestamp()

    async def call(self, method: str, path: str, **options: Any) -> Any:
        """Raises with the code `not_found`, `forbidden` or `conflict` for those statuses."""
        import httpx
        import kr8s

        group = options.pop("group", _GROUPS.get(path.partition("/")[0]))
        version = f"{group}/v1" if group else "v1"
        namespace = options.pop("namespace", self.namespace)
        try:
            async with (
                self._lock,
                asyncio.timeout(_TIMEOUT),
                self._api.call_api(
                    method, version, namespace=namespace, url=path, **options
                ) as answer,
            ):
                with suppress(KeyError, ValueError):
                    date = parsedate_to_datetime(answer.headers["Date"])
                    self._clock_skew = date.timestamp() - time.time()
                return answer.json()
        except kr8s.ServerError as error:
            status = error.response.status_code if error.response is not None else 500
            codes = {401: "forbidden", 403: "forbidden", 404: "not_found", 409: "conflict"}
            code = codes.get(status, "bad_profile" if status < 500 else "cluster_unreachable")
            message = f"Kubernetes answered: {str(error).rstrip('.')}."
            lacks_rule = status == 403 and " cannot " in message  # A quota refuses with 403 too.
            raise RayLabError(code, message, ROLE_HINT if lacks_rule else "") from None
        except (httpx.HTTPError, kr8s.APITimeoutError, OSError) as error:
            raise _no_answer(error) from None

    async def list(self, plural: str, **selectors: str) -> list[Resource]:
        return list((await self.call("GET", plural, params=selectors))["items"])

    async def create(self, plural: str, body: Resource, *, is_dry_run: bool = False) -> Resource:
        """This is carried out even if it is cancelled, and before any later call."""
        params = _STRICT | ({"dryRun": "All"} if is_dry_run else {})
        return dict(await asyncio.shield(self.call("POST", plural, params=params, json=body)))

    async def patch(self, path: str, patch: object) -> Resource:
        """A dict is a merge patch, and a list is a JSON patch."""
        style = "merge" if isinstance(patch, dict) else "json"
        headers = {"Content-Type": f"application/{style}-patch+json"}
        options = {"params": _STRICT, "headers": headers, "content": json.dumps(patch)}
        return dict(await self.call("PATCH", path, **options))

    async def delete(self, path: str) -> None:
        """Delete it and all that it owns, unless it has gone already."""
        with ignoring("not_found"):
            await self.call("DELETE", path, params={"propagationPolicy": "Background"})

    async def may(self, verb: str, resource: str) -> bool:
        name, _, part = resource.partition("/")
        asked = {
            "verb": verb,
            "group": _GROUPS.get(name, ""),
            "resource": name,
            "subresource": part,
        }
        review = {"spec": {"resourceAttributes": {**asked, "namespace": self.namespace}}}
        answer = await self.call(
            "POST",
            "selfsubjectaccessreviews",
            group="authorization.k8s.io",
            namespace=None,
            json=review,
        )
        return bool(answer["status"]["allowed"])

    def port_forward(self, labels: dict[str, str], port: int) -> Any:
        """A listener on loopback. Each connection goes to whichever such pod is ready."""
        from kr8s.asyncio.objects import Service

        metadata = {"name": "head", "namespace": self.namespace}
        service = Service({"metadata": metadata, "spec": {"selector": labels}}, api=self._api)
        return service.portforward(port, "auto")


def _no_answer(error: Exception) -> RayLabError:
    message = f"Kubernetes did not answer ({str(error) or type(error).__name__})."
    return RayLabError("cluster_unreachable", message, "Check the kubeconfig, and try again.")
