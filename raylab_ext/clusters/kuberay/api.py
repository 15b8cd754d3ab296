"""The Kubernetes API, through kr8s, with its failures as RayLab's errors."""

import asyncio
from typing import Any, Self

from ...model.errors import RayLabError

Resource = dict[str, Any]

RAY = "ray.io/v1"
_TIMEOUT = 20
_RBAC = "Give this account the Role on the page For platform teams."


class Kubernetes:
    def __init__(self, api: Any, namespace: str) -> None:
        self._api, self.namespace = api, namespace
        self._lock = asyncio.Lock()
        """A refusal makes kr8s close the connections that other calls use."""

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

    async def call(self, method: str, path: str, version: str = "v1", **options: Any) -> Any:
        """Raises with the code `not_found`, `forbidden` or `conflict` for those statuses."""
        import httpx
        import kr8s

        namespace = options.pop("namespace", self.namespace)
        try:
            async with (
                self._lock,
                asyncio.timeout(_TIMEOUT),
                self._api.call_api(
                    method, version, namespace=namespace, url=path, **options
                ) as answer,
            ):
                return answer.json()
        except kr8s.ServerError as error:
            status = error.response.status_code if error.response is not None else 500
            codes = {401: "forbidden", 403: "forbidden", 404: "not_found", 409: "conflict"}
            code = codes.get(status, "bad_profile" if status < 500 else "cluster_unreachable")
            message = f"Kubernetes answered: {str(error).rstrip('.')}."
            raise RayLabError(code, message, _RBAC if status == 403 else "") from None
        except (httpx.HTTPError, kr8s.APITimeoutError, OSError) as error:
            raise _no_answer(error) from None

    async def list(self, plural: str, selector: str = "", version: str = "v1") -> list[Resource]:
        found = await self.call("GET", plural, version, params={"labelSelector": selector})
        return list(found["items"])

    async def may(self, verb: str, resource: str) -> bool:
        name, _, part = resource.partition("/")
        group = "ray.io" if name == "rayclusters" else ""
        asked = {"verb": verb, "group": group, "resource": name, "subresource": part}
        review = {"spec": {"resourceAttributes": {**asked, "namespace": self.namespace}}}
        answer = await self.call(
            "POST",
            "selfsubjectaccessreviews",
            "authorization.k8s.io/v1",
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
