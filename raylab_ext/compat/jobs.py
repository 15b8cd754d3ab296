"""The private names and limits of Ray's Jobs API. The server uses them, so they are copied."""

SUPERVISOR_CLASS = "JobSupervisor"
"""The actor that holds a job's resources and starts its command."""
SUPERVISOR_PREFIX = "_ray_internal_job_actor_"
"""A supervisor's name is this, followed by its job's submission id."""
SUPERVISOR_NAMESPACE = "SUPERVISOR_ACTOR_RAY_NAMESPACE"
LOG_FILE = "job-driver-{submission_id}.log"

UPLOAD_LIMIT = 100 * 2**20
"""The dashboard refuses a zip file of this size."""
DEFAULT_EXCLUDES = ".git,.venv,venv,__pycache__"
EXCLUDES_VARIABLE = "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES"
SKIP_GITIGNORE_VARIABLE = "RAY_RUNTIME_ENV_IGNORE_GITIGNORE"
