"""A program that was written for a released RayLab keeps working."""

import copy
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import raylab_ext
from raylab_ext import cli
from raylab_ext.kernel import api, jobs
from raylab_ext.kernel.magics import RayMagics
from raylab_ext.records.wire import Cluster
from tests.project.interface import describe, losses

RELEASES = sorted((Path(__file__).parents[1] / "released").glob("*.json"))
JOB = {
    "profile": None,
    "gpus": 0,
    "cpus": 0,
    "working_dir": None,
    "pip": [],
    "env": [],
    "no_wait": False,
}
JOB_LINE = "--profile team --gpus 0.5 --cpus=2 --working-dir . --pip a --pip b --env A=1 --no-wait"
FULL_JOB = {
    "profile": "team",
    "gpus": 0.5,
    "cpus": 2,
    "working_dir": ".",
    "pip": ["a", "b"],
    "env": [("A", "1")],
    "no_wait": True,
}


@pytest.fixture(scope="module")
def current():
    return describe()


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
def test_nothing_of_a_release_is_lost_or_narrowed(path, current):
    assert list(losses(json.loads(path.read_text()), current)) == []


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("functions/nodes", None, "nodes is gone"),
        ("functions/ray_init/0/kind", "KEYWORD_ONLY", "ray_init(profile) has changed"),
        ("functions/ray_shutdown/0/default", "True", "ray_shutdown(cluster) has changed"),
        ("names/routes", [], "routes: GET raylab/api/queue"),
        ("names/magics", [], "magics: cell ray_job"),
        ("names/config", [], "config: autostart"),
        ("inputs/InitRequest/properties/restart", None, "InitRequest.restart is gone"),
        ("inputs/InitRequest/required", ["profile"], "InitRequest.profile is required"),
        ("inputs/Selection/properties/profile/anyOf/0/maxLength", 9, "no longer takes"),
        ("inputs/ProfileConfig/properties/nodes/items/properties/gpus/maximum", 8, "tighter"),
        ("outputs/Cell/properties/held", None, "Cell.held is gone"),
        ("outputs/Cell/properties/run_id/type", "string", "Cell.run_id has another type"),
        ("outputs/Job/properties/state/enum", ["running"], "Job.state has lost a value"),
    ],
)
def test_the_comparison_notices_each_kind_of_loss(current, path, value, words):
    changed = part = copy.deepcopy(current)
    *parents, last = [int(key) if key.isdigit() else key for key in path.split("/")]
    for key in parents:
        part = part[key]
    if value is None:
        del part[last]
    else:
        part[last] = value
    assert words in "\n".join(losses(json.loads(RELEASES[0].read_text()), changed))


@pytest.mark.parametrize(
    ("magic", "line", "expected"),
    [
        ("ray_init", "", {"profile": None, "simulate": False, "restart": False}),
        ("ray_init", "cpu --restart # why", {"profile": "cpu", "simulate": False, "restart": True}),
        ("ray_init", "1 x --simulate A10", {"profile": "1 x A10", "simulate": True}),
        ("ray_init", "'my gpus' --simulate", {"profile": "my gpus", "simulate": True}),
        ("ray_init", "--restart 'my #1'", {"profile": "my #1", "restart": True}),
        ("ray_status", "", {}),
        ("ray_shutdown", "", {"cluster": False}),
        ("ray_shutdown", "--cluster", {"cluster": True}),
        ("ray_job", "", JOB),
        ("ray_job", JOB_LINE, FULL_JOB),
        ("ray_submit", "a.py", {**JOB, "script": "a.py", "arguments": []}),
        ("ray_submit", f"a.py {JOB_LINE} --n 3", {**FULL_JOB, "arguments": ["--n", "3"]}),
        ("ray_submit", "--gpus 1 a.py -h -- --gpus 2", {"arguments": ["-h", "--gpus", "2"]}),
    ],
)
def test_a_magics_line_keeps_its_meaning(monkeypatch, magic, line, expected):
    calls = []
    monkeypatch.setattr(
        api, "ray_init", lambda profile, **o: calls.append(o | {"profile": profile})
    )
    for name in ("ray_status", "ray_shutdown"):
        monkeypatch.setattr(api, name, lambda **options: calls.append(options))
    for name in ("run_cell", "run_script"):
        monkeypatch.setattr(jobs, name, lambda _, options, *__: calls.append(vars(options)))
    magics = RayMagics()
    magics.shell = SimpleNamespace(execution_count=2)
    getattr(magics, magic)(line, *(["pass"] if magic == "ray_job" else []))
    (call,) = calls
    assert {name: call[name] for name in expected} == expected


@pytest.mark.parametrize("flag", ["--help", "-h"])
@pytest.mark.parametrize(
    "magic", ["%ray_init", "%ray_status", "%ray_shutdown", "%ray_submit", "%%ray_job"]
)
def test_help_prints_a_magics_usage_and_does_nothing_else(monkeypatch, capsys, magic, flag):
    monkeypatch.delattr(api, "current_session")
    getattr(RayMagics(), magic.lstrip("%"))(flag, *(["pass"] if magic == "%%ray_job" else []))
    assert capsys.readouterr().out.startswith(f"Usage: {magic}")


def test_the_objects_that_functions_return():
    cluster = Cluster(id="local", state="running", profile="cpu", simulated=False, started_at=0)
    context = api.RayLabContext(cluster, None)
    error = raylab_ext.RayLabError("code", "message")
    members = {
        context: "dashboard_url address profile simulated resources address_info python_version "
        "ray_version disconnect __enter__ __exit__",
        error: "code message hint log",
        api.Status: "_repr_html_",
        raylab_ext.remote(whole_node=True)(lambda: None): "remote options",
        raylab_ext.distributed(gpus=2)(lambda: None): "remote options",
    }
    assert [
        n for owner, names in members.items() for n in names.split() if not hasattr(owner, n)
    ] == []


def test_the_commands_flags(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["doctor", "--offline", "--strict", "--help"])
    assert {"--offline", "--strict"} <= set(capsys.readouterr().out.split())
