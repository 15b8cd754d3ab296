"""Every route, relative to the server's base URL."""

from tornado.web import RequestHandler

from . import api, run_api, usage_api
from .events import EventsHandler
from .proxy import DashboardHandler

ROUTES: list[tuple[str, type[RequestHandler]]] = [
    (r"raylab/api/profiles", api.ProfilesHandler),
    (r"raylab/api/environments", api.EnvironmentsHandler),
    (r"raylab/api/selection", api.SelectionHandler),
    (r"raylab/api/ray_init", api.InitHandler),
    (r"raylab/api/clusters", api.ClustersHandler),
    (r"raylab/api/clusters/([^/]+)", api.ClusterHandler),
    (r"raylab/api/clusters/([^/]+)/scale", api.ScaleHandler),
    (r"raylab/api/clusters/([^/]+)/jobs", api.JobsHandler),
    (r"raylab/api/clusters/([^/]+)/jobs/([^/]+)/log", api.JobLogHandler),
    (r"raylab/api/clusters/([^/]+)/jobs/([^/]+)/stop", api.JobStopHandler),
    (r"raylab/api/clusters/([^/]+)/applications/([^/]+)", api.ApplicationHandler),
    (r"raylab/api/clusters/([^/]+)/charts", usage_api.ChartsHandler),
    (r"raylab/api/clusters/([^/]+)/objects", usage_api.ObjectsHandler),
    (r"raylab/api/notebooks", usage_api.NotebooksHandler),
    (r"raylab/api/doctor", api.DoctorHandler),
    (r"raylab/api/queue", api.QueueHandler),
    (r"raylab/api/cancel", api.CancelHandler),
    (r"raylab/api/release", api.ReleaseHandler),
    (r"raylab/api/tasks", run_api.TasksHandler),
    (r"raylab/api/timeline", run_api.TimelineHandler),
    (r"raylab/api/numbers", run_api.NumbersHandler),
    (r"raylab/api/output", run_api.OutputHandler),
    (r"raylab/api/errors", run_api.ErrorsHandler),
    (r"raylab/api/log", run_api.LogHandler),
    (r"raylab/api/stack", run_api.StackHandler),
    (r"raylab/api/flame", run_api.ProfileHandler),
    (r"raylab/api/prompt", run_api.PromptHandler),
    (r"raylab/api/history", run_api.HistoryHandler),
    (r"raylab/api/history/([^/]+)", run_api.SavedRunHandler),
    (r"raylab/api/events", EventsHandler),
    (r"raylab/dashboard/([^/]+)(/.*)?", DashboardHandler),
]
