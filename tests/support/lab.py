"""JupyterLab in a real browser."""

import shutil
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import TimeoutError as BrowserTimeoutError
from playwright.sync_api import expect, sync_playwright

from .waiting import until

SCREENSHOTS = Path(__file__).parents[2] / "test-results"

expect.set_options(timeout=120_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # With none on the path, Playwright uses its own download.
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=path)


class Lab:
    def __init__(self, browser, server):
        self.server = server
        self.context = browser.new_context(viewport={"width": 1280, "height": 860})
        self.context.set_default_timeout(120_000)
        self.page = self.context.new_page()
        self.errors = []
        self.page.on("pageerror", self._on_error)
        self.panel = self.page.locator("#raylab-panel")
        self.status_item = self.page.locator(".raylab-StatusItem")
        self.dialog = self.page.locator(".jp-Dialog")
        self.notebook = self.page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")

    def _on_error(self, error):
        if "raylab" in (error.stack or ""):
            self.errors.append(error.stack)

    def open(self, path=""):
        self._workspace = uuid.uuid4().hex
        tree = f"/tree/{path}" if path else ""
        self.page.goto(
            f"{self.server.url}lab/workspaces/{self._workspace}{tree}?token={self.server.token}"
        )
        self._until_restored()
        if path:
            self.until_kernel_is_idle()

    def open_new(self, name, *, stops_on_error=False, **cells):
        """A notebook whose cells have the keywords as their ids.

        If it stops on an error, it drops the cells that a test has queued in the meantime.
        """
        tags = [] if stops_on_error else ["raises-exception"]
        notebook = nbformat.v4.new_notebook(
            cells=[
                nbformat.v4.new_code_cell(source, id=id_, metadata={"tags": tags})
                for id_, source in cells.items()
            ],
            metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        )
        nbformat.write(notebook, self.server.root / name)
        self.open(name)

    def reload(self):
        """JupyterLab saves its layout a moment after a change, so this waits for that first."""
        until(lambda: self._saved_layout() == self._layout())
        self.page.reload()
        self._until_restored()

    def _saved_layout(self):
        url = f"{self.server.url}lab/api/workspaces/{self._workspace}"
        saved = self.server.http.get(url).json()["data"].get("layout-restorer:data")
        assert saved
        return len(saved["main"]["dock"]["widgets"]), not saved["left"]["collapsed"]

    def _layout(self):
        """The number of tabs, and whether the left sidebar is open."""
        tabs = "[...jupyterapp.shell.widgets('main')].filter(w => !w.id.startsWith('launcher'))"
        return tuple(self.page.evaluate(f"[{tabs}.length, !jupyterapp.shell.leftCollapsed]"))

    def _until_restored(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => {})")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def until_kernel_is_idle(self):
        self.page.wait_for_function(
            "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def command(self, name, **args):
        """Start a command, without waiting for a dialog or a cell that it waits for."""
        self.page.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, args])

    def pick_in_palette(self, label, name):
        """The palette closes on any command, and JupyterLab runs some late after a tab changes."""
        executed = self.page.evaluate_handle(
            """() => {
                const names = [];
                jupyterapp.commands.commandExecuted.connect((_, { id }) => names.push(id));
                return names;
            }"""
        )

        def pick():
            self.command("apputils:activate-command-palette")
            with suppress(BrowserTimeoutError):
                self.page.locator(".lm-CommandPalette-input").fill(label, timeout=5000)
                self.page.locator(".lm-CommandPalette-item", has_text=label).click(timeout=5000)
            return name in executed.json_value()

        until(pick)

    def select(self, cell_id):
        self.page.evaluate(
            """async id => {
                const notebook = jupyterapp.shell.currentWidget.content;
                const index = notebook.widgets.findIndex(cell => cell.model.id === id);
                notebook.activeCellIndex = index;
                await notebook.scrollToItem(index, 'center');
            }""",
            cell_id,
        )

    def edit(self, cell_id, source):
        self.page.evaluate(
            """([id, source]) => jupyterapp.shell.currentWidget.content.widgets
                .find(cell => cell.model.id === id).model.sharedModel.setSource(source)""",
            [cell_id, source],
        )

    def run(self, *cell_ids):
        for cell_id in cell_ids:
            self.select(cell_id)
            self.command("notebook:run-cell")

    def cell(self, text):
        """The code cell whose source has the text."""
        editor = self.page.locator(".jp-InputArea-editor", has_text=text)
        return self.notebook.locator(".jp-CodeCell", has=editor)

    def strip_of(self, text):
        return self.cell(text).locator(".raylab-CellQueue")

    def output(self, text):
        return self.cell(text).locator(".jp-OutputArea")

    def show_panel(self):
        self.command("raylab:show-panel")
        expect(self.panel.get_by_label("Accelerator")).to_contain_text("cpu")

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def screenshot(self, name, of=None):
        (of or self.page).screenshot(path=SCREENSHOTS / f"{name}.png")

    def close(self):
        self.context.close()
        if self.server.process.poll() is None:
            for session in self.server.http.get(f"{self.server.url}api/sessions").json():
                self.server.http.delete(f"{self.server.url}api/sessions/{session['id']}")
