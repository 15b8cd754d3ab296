"""The private names and limits of Ray's Jobs API. The server uses them, so they are copied."""

from collections.abc import Mapping
from typing import Any

SUPERVISOR_CLASS = "JobSupervisor"
"""The actor that holds a job's resources and starts its command."""
SUPERVISOR_PREFIX = "_ray_internal_job_actor_"
"""A supervisor's name is this, followed by its job's submission id."""
SUPERVISOR_NAMESPACE = "SUPERVISOR_ACTOR_RAY_NAMESPACE"
LOG_FILE = "job-driver-{submission_id}.log"

PACKAGE_FILE = "_ray_pkg_{digest}.zip"
UPLOAD_LIMIT = 100 * 2**20
"""The dashboard refuses a zip file of this size."""
DEFAULT_EXCLUDES = ".git,.venv,venv,__pycache__"
EXCLUDES_VARIABLE = "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES"
SKIP_GITIGNORE_VARIABLE = "RAY_RUNTIME_ENV_IGNORE_GITIGNORE"


def log_file_of(job: Mapping[str, Any]) -> dict[str, str]:
    """The query for a started job's log. Ray's own lookup by submission id can fail with a 500."""
    name = LOG_FILE.format(submission_id=job["submission_id"])
    return {"node_id": job["driver_node_id"], "filename": name}
