"""A real kernel, driven over the server's WebSocket as JupyterLab drives it."""

import ast
import json
import re
import uuid
from collections import defaultdict

import websocket

from .waiting import until

# For nbclient, which drops what arrives between two cells: a cell can wait for its task's line.
LISTEN = """import sys, time
written, write = [], sys.stdout.write
sys.stdout.write = lambda text: (write(text), written.append(text))[0]
def wait_for_output(words):
    while words not in "".join(written):
        time.sleep(0.05)
"""


def _without_process(text):
    return re.sub(r"\x1b\[[0-9;]*m| pid=\d+(, ip=[^)]*)?", "", text)


class Execution:
    """One run of a cell. It goes on collecting output after the cell has ended."""

    def __init__(self, kernel, message_id, cell_id):
        self.kernel = kernel
        self.cell_id = cell_id
        self._messages = kernel.messages[message_id]

    def wait(self):
        while not self.has_ended:
            self.kernel.receive()
        return self

    @property
    def has_ended(self):
        """This goes by the messages that have been received."""
        return bool(self._of("execute_reply")) and {"execution_state": "idle"} in self._of("status")

    @property
    def reply(self):
        return self._of("execute_reply")[0]

    @property
    def error(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(self.wait().reply.get("traceback", [])))

    @property
    def printed(self):
        self.kernel.drain()
        return "".join(content["text"] for content in self._of("stream"))

    @property
    def lines(self):
        """The lines of workers, without colours, and without the process in their prefixes."""
        return [_without_process(line) for line in self.printed.split("\n") if "pid=" in line]

    @property
    def bars(self):
        """The text that each updating display has now, in the form of `lines`."""
        self.kernel.drain()
        shown = self._shown("display_data", "update_display_data")
        latest = {one["transient"].get("display_id"): one["data"]["text/plain"] for one in shown}
        return [_without_process(text) for text in latest.values()]

    @property
    def result(self):
        """The text of the cell's last expression, or None."""
        return next(
            (content["data"]["text/plain"] for content in self.wait()._of("execute_result")), None
        )

    def displays(self, mime="text/plain"):
        self.kernel.drain()
        shown = self._shown("display_data", "update_display_data", "execute_result")
        return [content["data"][mime] for content in shown]

    @property
    def summary(self):
        """The latest text of the summary that stands in for a strip, or None."""
        self.kernel.drain()
        ids = [one["transient"] for one in self._of("display_data") if "raylab" in one["metadata"]]
        contents = (message["content"] for message in self.kernel.received)
        updates = [one["data"]["text/plain"] for one in contents if one.get("transient") in ids]
        return updates[-1] if updates else None

    @property
    def cell(self):
        """This cell's record in the server's queue, or None."""
        key = (self.kernel.id, self.cell_id)
        cells = self.kernel.server.get("queue")["cells"]
        return next((cell for cell in cells if (cell["kernel_id"], cell["cell_id"]) == key), None)

    @property
    def shown(self):
        """This cell's record, once the kernel's first report of it has reached the server."""
        return until(lambda: self.cell)

    def until_counts(self, timeout=120, **expected):
        def check():
            cell = self.cell
            assert cell
            counts = {state: n for state, n in cell["counts"].items() if n}
            if counts.get("failed", 0) > expected.get("failed", 0):
                raise RuntimeError(f"{counts}: {self.detail('errors')}")
            assert counts == expected
            return cell

        return until(check, timeout)

    def until_waiting(self, reason, containing=""):
        def check():
            waiting = (self.cell or {}).get("waiting", [])
            found = [w for w in waiting if w["reason"] == reason and containing in w["message"]]
            assert found, waiting
            return found[0]

        return until(check)

    def detail(self, route, **query):
        return self.kernel.server.get(
            route, kernel_id=self.kernel.id, cell_id=self.cell_id, **query
        )

    def cancel(self, **options):
        body = {"kernel_id": self.kernel.id, "cell_id": self.cell_id, **options}
        response = self.kernel.server.request("POST", "cancel", json=body)
        assert response.ok, response.text
        return response.json()

    def _shown(self, *types):
        return [content for content in self._of(*types) if "raylab" not in content["metadata"]]

    def _of(self, *types):
        return [message["content"] for message in self._messages if message["msg_type"] in types]


class Kernel:
    def __init__(self, server, path, name):
        self.server = server
        self.messages = defaultdict(list)
        self.received = []
        self.directory = (server.root / path).parent
        self.directory.mkdir(parents=True, exist_ok=True)
        body = {"path": path, "name": path, "type": "notebook", "kernel": {"name": name}}
        session = server.http.post(f"{server.url}api/sessions", json=body).json()
        self.id, self.session_id = session["kernel"]["id"], session["id"]
        self._socket = server.socket(f"api/kernels/{self.id}/channels")

    def begin(self, code, cell_id=None):
        cell_id = cell_id or uuid.uuid4().hex
        content = {"code": code, "silent": False, "stop_on_error": False}
        return Execution(self, self._send("execute_request", content, cellId=cell_id), cell_id)

    def complete(self, code):
        """What Tab offers at the end of the code."""
        messages = self.messages[
            self._send("complete_request", {"code": code, "cursor_pos": len(code)})
        ]
        while not (replies := [m for m in messages if m["msg_type"] == "complete_reply"]):
            self.receive()
        return replies[0]["content"]["matches"]

    def _send(self, kind, content, **metadata):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "version": "5.3"}
        message = {
            "header": {**header, "session": self.session_id, "username": ""},
            "parent_header": {},
            "metadata": metadata,
            "content": content,
            "channel": "shell",
        }
        self._socket.send(json.dumps(message))
        return header["msg_id"]

    def run(self, code, cell_id=None):
        execution = self.begin(code, cell_id).wait()
        assert execution.reply["status"] == "ok", execution.error
        return execution

    def value(self, code):
        return ast.literal_eval(self.run(code).result)

    def fail(self, code):
        """The text of the error that the code must raise."""
        execution = self.begin(code).wait()
        assert execution.reply["status"] == "error", execution.displays()
        return execution.error

    def open_gate(self, name):
        """Create a file in the notebook's directory, which lets the tasks that wait for it end."""
        (self.directory / name).touch()

    def receive(self):
        message = json.loads(self._socket.recv())
        if message["content"].get("execution_state") in ("restarting", "dead"):
            raise RuntimeError(f"The kernel died.\n{self.server.log.read_text()[-5000:]}")
        self.messages[message["parent_header"].get("msg_id")].append(message)
        self.received.append(message)

    def drain(self):
        timeout = self._socket.gettimeout()
        self._socket.settimeout(0.05)
        try:
            while True:
                self.receive()
        except websocket.WebSocketTimeoutException:
            self._socket.settimeout(timeout)

    def interrupt(self):
        self.server.http.post(f"{self.server.url}api/kernels/{self.id}/interrupt")

    def restart(self):
        self._socket.close()
        self.server.http.post(f"{self.server.url}api/kernels/{self.id}/restart")
        self._socket = self.server.socket(f"api/kernels/{self.id}/channels")

    def close(self):
        self._socket.close()
        self.server.http.delete(f"{self.server.url}api/sessions/{self.session_id}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
