"""What the tests of secrets share."""

import json
import sqlite3
import zlib
from contextlib import closing

import pytest

from raylab_ext.masking.values import known

SECRET = "Zq7madeUp"
"""Each way of passing a secret has a value of its own, which begins like this."""
HUB_TOKEN = "hf_" + SECRET * 4
DEFINE = f"""%ray_init cpu
import os, ray
os.environ["SHOP_TOKEN"] = "{SECRET}-environment"
@ray.remote(num_cpus=0)
def login(user, token, *notes, password, cfg, headers, tokens, key):
    api_key = open("key.txt").read()
    everything = token, notes, password, cfg, headers, os.environ["TASK_SECRET"]
    print("sending", *everything)
    raise OSError(f"{{user}} was refused: {{api_key}} {{password}} {{everything}}")
@ray.remote(num_cpus=0)
class Client:
    def __init__(self, secret):
        raise OSError(f"no access with {{secret}}")
"""
CALL = f"""refs = [
    login.options(runtime_env={{"env_vars": {{"TASK_SECRET": "{SECRET}-runtime-env"}}}}).remote(
        "bob",
        "{SECRET}-positional",
        os.environ["SHOP_TOKEN"],
        "{HUB_TOKEN}",
        "-----BEGIN PRIVATE KEY-----\\n{SECRET * 5}\\n-----END PRIVATE KEY-----",
        password="{SECRET}-keyword",
        cfg={{"db": "postgres://bob:{SECRET}-url@db/x", "s3": {{"secret_key": "{SECRET}-nested"}}}},
        headers=[("Authorization", "Bearer {SECRET}-header")],
        tokens=512,
        key="price",
    ),
    Client.remote("{SECRET}-constructor").__ray_ready__.remote(),
]
_ = ray.wait(refs, num_returns=2)
"""
JOB = f"""%%ray_job --env JOB_TOKEN={SECRET}-job
import os
print("the job has", os.environ["JOB_TOKEN"], len(os.environ["JOB_TOKEN"]))
"""


def write_key(directory):
    """Only the worker ever reads this secret."""
    (directory / "key.txt").write_text(f"{SECRET}-local")


@pytest.fixture
def no_known_secrets():
    known.__init__()
    yield
    known.__init__()


def answers(server):
    """What each route says of each saved run and of its tasks, and each download."""
    events = server.socket("raylab/api/events")
    found = [events.recv(), *map(server.get, ("queue", "clusters", "history"))]
    events.close()
    downloads = []
    for job in server.get("clusters/local/jobs")["jobs"] if server.cluster else ():
        found += [job, server.get(f"clusters/local/jobs/{job['id']}/log")]
        downloads += filter(None, [job["log_path"]])
    for run in server.get("history")["runs"]:
        found += [server.get(route, run=run["id"]) for route in ("tasks", "timeline", "errors")]
        for task_id in [None, *(task["id"] for task in found[-3]["tasks"])]:
            found.append(server.get("errors", run=run["id"], task_id=task_id))
            log = server.request("GET", "log", params={"run": run["id"], "task_id": task_id})
            found.append(log.json())
            downloads += log.json().get("downloads", {}).values()
    found += [server.http.get(f"{server.url}raylab/dashboard/local/{d}").text for d in downloads]
    return json.dumps(found)


def stored_bytes(path):
    """Every byte of a history's file, and all of its content decompressed."""
    with closing(sqlite3.connect(path, timeout=60)) as db:
        rows = db.execute("SELECT record, details FROM contents").fetchall()
    return path.read_bytes() + b"".join(zlib.decompress(one) for row in rows for one in row if one)
