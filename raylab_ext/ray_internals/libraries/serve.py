"""Ray Serve's private names. The server loads this module, so it must not import Ray."""

import re
from typing import Any

from ...records.cancel_plan import ActorCall
from ..features import Feature

_CLIENT = "ray.serve._private.client: ServeControllerClient"
RUN = "ray.serve.api: _run_many"
DEPLOY = f"{_CLIENT}.deploy_applications"
WAITS = f"{_CLIENT}._wait_for_deployment_created", f"{_CLIENT}._wait_for_application_running"
FEATURE = Feature("show the work of Ray Serve", RUN, DEPLOY, *WAITS, f"{_CLIENT}.get_serve_details")

LOCAL_MODE_OPTION = "_local_testing_mode"
NAMESPACE = "serve"
CONTROLLER_CLASS = "ServeController"
REPLICA_CLASS = re.compile(r"ServeReplica:(?P<application>[^:]*)")
REPLICA_GROUP_PREFIX = "SERVE_REPLICA::"


def details_of(client: Any) -> Any:
    return client.get_serve_details()


def deletion(application: str) -> ActorCall:
    name, arguments = "SERVE_CONTROLLER_ACTOR", [[application]]
    return ActorCall(name=name, namespace=NAMESPACE, method="delete_apps", arguments=arguments)
