"""A secret that is passed in many ways is in no answer, no page and no byte of the history."""

import pytest
from playwright.sync_api import expect

from tests.support.secrets import CALL, DEFINE, JOB, SECRET, answers, stored_bytes, write_key
from tests.support.waiting import until


@pytest.mark.soak
def test_secrets_are_nowhere_and_deleting_removes_the_other_values(lab):
    server = lab.server
    history = server.directory / "jupyter_data_dir" / "raylab" / "history.sqlite"
    write_key(server.root)
    lab.open_new("secrets.ipynb", define=DEFINE, call=CALL, job=JOB)
    lab.show_panel()
    lab.run("define", "call", "job")
    expect(lab.output("%%ray_job")).to_contain_text(f"the job has *** {len(SECRET) + 4}")
    until(lambda: all(words in stored_bytes(history) for words in (b"sending", b"the job has ***")))
    assert SECRET.encode() not in stored_bytes(history)
    said = answers(server)
    assert SECRET not in said
    assert said.count("sending *** ") >= 2, "The log and its download are among the answers."
    for words in ("user='bob', token=***", "tokens=512, key='price'", "no access with ***"):
        assert words in said

    def shown():
        """All of the page but the cells' own source."""
        return lab.page.evaluate(
            """() => {
                const body = document.body.cloneNode(true);
                body.querySelectorAll('.jp-InputArea').forEach(editor => editor.remove());
                return body.innerHTML;
            }"""
        )

    lab.select("call")
    strip = lab.strip_of("refs = [")
    strip.get_by_role("button", name="Details").click()
    for tab, words in (("Logs", "sending ***"), ("Tasks", "user='bob'"), ("Errors", "api_key")):
        strip.get_by_role("tab", name=tab).click()
        expect(strip).to_contain_text(words)
        assert SECRET not in shown()
    lab.panel.get_by_text("History").click()
    runs = lab.panel.get_by_role("region", name="login")
    runs.get_by_title("Open this run").click()
    page = lab.page.locator(".raylab-RunPage")
    expect(page).to_contain_text("bob was refused: *** ***")
    page.get_by_text("The cell's code at the time").click()
    expect(page).to_contain_text('password="***"')
    assert SECRET not in shown()
    lab.screenshot("secrets-masked")

    (job, run) = server.get("history")["runs"]
    assert server.request("DELETE", f"history/{job['id']}").status_code == 204
    assert "the job has" not in answers(server)
    expect(page).to_contain_text("bob was refused")
    lab.panel.get_by_role("button", name="Delete all…").click()
    lab.dialog.get_by_role("button", name="Delete").click()
    expect(page).to_have_count(0)
    expect(strip).not_to_contain_text("bob")
    for tab, words in (("Errors", "OSError"), ("Logs", "was deleted"), ("Tasks", "login")):
        strip.get_by_role("tab", name=tab).click()
        expect(strip.get_by_role("tabpanel")).to_contain_text(words)
        assert "bob" not in strip.inner_html()
    assert "bob" not in str([server.get(route, run=run["id"]) for route in ("tasks", "errors")])


def test_a_paused_nested_task_shows_no_secret_that_only_workers_know(server):
    write_key(server.root)
    with server.kernel() as kernel:
        cell = kernel.run("""%ray_init cpu
import ray
@ray.remote(num_cpus=0)
def inner(label, password):
    breakpoint()
    return 1
@ray.remote(num_cpus=0)
def outer():
    text = open("key.txt").read()
    return ray.get(inner.remote(f"for {text}", text))
ref = outer.remote()""")
        (pause,) = until(lambda: cell.shown["pauses"])
        query = {"kernel_id": kernel.id, "pause": pause["id"]}
        assert server.request("POST", "prompt", json={**query, "command": "p label, 6 * 7"}).ok
        until(lambda: "('for ***', 42)" in server.get("prompt", **query)["text"])
        until(lambda: "label='for ***', password=***" in str(cell.detail("tasks")))
        own_files = [file for file in server.ray_directory.iterdir() if file.is_file()]
        assert any(file.name.startswith("driver-") for file in own_files)
        for file in own_files:
            # A driver's file has the variables for its workers, which the test above has set.
            secret = f"{SECRET}-local" if file.name.startswith("driver-") else SECRET
            assert secret.encode() not in file.read_bytes(), file
