"""What RayLab has copied from Ray's private code for jobs is still so."""

from ray._private import ray_constants
from ray.dashboard.modules.job import common, job_supervisor

from raylab_ext.ray_internals import jobs


def test_the_names_of_a_jobs_supervisor_and_log():
    assert job_supervisor.JobSupervisor.__name__ == jobs.SUPERVISOR_CLASS
    assert common.JOB_ACTOR_NAME_TEMPLATE.format(job_id="j") == f"{jobs.SUPERVISOR_PREFIX}j"
    assert common.SUPERVISOR_ACTOR_RAY_NAMESPACE == jobs.SUPERVISOR_NAMESPACE
    assert common.JOB_LOGS_PATH_TEMPLATE == jobs.LOG_FILE


def test_the_limit_and_exclusions_of_an_upload(monkeypatch):
    assert ray_constants.DASHBOARD_CLIENT_MAX_SIZE == jobs.UPLOAD_LIMIT
    assert ray_constants.RAY_RUNTIME_ENV_IGNORE_GITIGNORE == jobs.SKIP_GITIGNORE_VARIABLE
    # Ray 2.52 has no default exclusions.
    if excludes := getattr(ray_constants, "get_runtime_env_default_excludes", None):
        assert ",".join(excludes()) == jobs.DEFAULT_EXCLUDES
        monkeypatch.setenv(jobs.EXCLUDES_VARIABLE, "a")
        assert excludes() == ["a"]
