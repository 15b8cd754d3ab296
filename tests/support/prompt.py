"""A paused task's prompt, through the routes."""

from .waiting import until


class Prompt:
    def __init__(self, cell, **facts):
        self.cell, self.server = cell, cell.kernel.server
        self.pause = until(lambda: next((p for p in self.pauses if facts.items() <= p.items()), 0))
        self.query = {"kernel_id": cell.kernel.id, "pause": self.pause["id"]}

    @property
    def pauses(self):
        return self.cell.shown["pauses"]

    @property
    def text(self):
        return self.server.get("prompt", **self.query)["text"]

    def send(self, command):
        return self.server.request("POST", "prompt", json={**self.query, "command": command})

    def ask(self, command):
        before = until(lambda: self.text.endswith("(Pdb) ") and self.text)
        assert self.send(command).status_code == 204
        after = until(lambda: (text := self.text) != before and text.endswith("(Pdb) ") and text)
        return after.removeprefix(f"{before}{command}\n").removesuffix("(Pdb) ").strip()
