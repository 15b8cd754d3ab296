"""Tasks see a change to code or environment, and what can't see it is named."""

import psutil
import pytest

from tests.support.waiting import until

PRELUDE = """
import os, sys, time, ray, raylab_ext as raylab
from pathlib import Path

def write(name, value):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"VALUE = {value}")

def see():
    from pkg.sub import deep
    return deep.VALUE, os.getenv("COLOUR")

class Model:
    def see(self):
        return see()
    def ask(self):
        return ray.get(look.remote())

look = ray.remote(see)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
write("pkg/sub/deep.py", 1)
"""


@pytest.fixture(scope="module")
def kernel(server):
    with server.kernel("project/old.ipynb") as kernel:
        kernel.run(PRELUDE + "raylab.ray_init(num_cpus=2)")
        yield kernel
        assert "RayLab can't check" not in str(kernel.messages)


def advice(execution):
    return [advice["message"] for advice in execution.shown["advice"]]


def test_tasks_see_an_edit_and_nothing_is_lost(kernel, server):
    created = kernel.run("model = ray.remote(Model).remote(); ray.get(model.see.remote())")
    bystander = kernel.run("idle = ray.remote(type('Idle', (), {})).remote()")
    kernel.run("""
pid = ray.remote(lambda: (see(), os.getpid())[1])
[owned] = ray.get(ray.remote(lambda: [ray.put("kept")]).remote())
@ray.remote(max_retries=0)
def gated():
    before = see()
    Path("started").touch()
    while not Path("gate").exists():
        time.sleep(0.02)
    return before, ray.get(look.remote())
running = gated.remote()
while not Path("started").exists():
    time.sleep(0.02)
""")
    old = kernel.value("ray.get(pid.remote())")
    assert (
        kernel.value("write('out.csv', 1); os.environ['LINES'] = '9'; ray.get(pid.remote())") == old
    )

    # While a task runs, the kernel may notice the edit before the next cell begins.
    previous = kernel.run("pass")
    (server.root / "project/pkg/sub/deep.py").write_text("VALUE = 2")
    cell = kernel.run("seen = ray.get([look.remote() for _ in range(4)])")
    assert kernel.value("seen") == [(2, None)] * 4
    assert kernel.value("Path('gate').touch(); ray.get(running)") == ((1, None), (2, None))
    until(lambda: not psutil.pid_exists(old), 30)
    assert kernel.value("ray.get(owned)") == "kept"

    message = (
        "The actor Model started before pkg/sub/deep.py changed, and keeps the old version. "
        "To use the new one, create it again."
    )
    assert previous.printed + cell.printed == f"[RayLab] {message}\n"
    call = kernel.run("seen = ray.get([model.see.remote(), model.ask.remote()])")
    assert kernel.value("seen") == [(1, None), (2, None)]
    until(lambda: advice(created) == advice(call) == [message])
    assert (call.printed, advice(cell), advice(bystander)) == ("", [], [])
    assert message in kernel.run("%ray_status").displays()[-1]
    assert kernel.value("model = ray.remote(Model).remote(); ray.get(model.see.remote())")[0] == 2
    until(lambda: advice(call) == [])


def test_changes_between_two_submissions_of_one_cell(kernel):
    cell = kernel.run("""
write("pkg/sub/deep.py", 3); first = ray.get(look.remote())
write("pkg/sub/deep.py", 4); os.environ["COLOUR"] = "red"; second = look.remote()
os.environ["COLOUR"] = "hush"
own = look.options(runtime_env={"env_vars": {"OTHER": "1"}}).remote()
nested = ray.remote(lambda: ray.get(look.remote())).remote()
either = raylab.remote(any_of=[{"CPU": 1}, {"CPU": 0.5}])(see).remote()
rest = ray.get([second, own, nested, either])
""")
    assert kernel.value("[first, *rest]") == [(3, None), (4, "red"), *[(4, "hush")] * 3]
    assert "pkg/sub/deep.py and the variable COLOUR changed" in cell.printed
    assert "Idle" not in cell.printed
    told = (
        "lambda: (dict(ray.get_runtime_context().runtime_env), 'RAYLAB_GENERATION' in os.environ)"
    )
    assert kernel.value(f"del model, idle; ray.get(ray.remote({told}).remote())") == ({}, False)
    tasks = kernel.run("from ray.util import state; print(state.list_tasks(detail=True))").printed
    assert "RAYLAB_GENERATION" in tasks
    assert "hush" not in tasks


def test_a_group_of_actors_is_named(kernel):
    created = kernel.run("group = raylab.distributed(cpus=1)(Model).remote()")
    assert kernel.value("ray.get(group.see.remote())") == [(4, "hush")]
    kernel.run("write('pkg/sub/deep.py', 5)")
    assert until(lambda: advice(created), 20)[0].startswith("The actor group Model started before")
    kernel.run("del group")


def test_the_directory_the_path_and_a_module_that_was_missing(kernel):
    load = "ray.get(ray.remote(lambda: (__import__('{}').VALUE, Path.cwd().name)).remote())".format
    kernel.run("write('twin.py', 1); write('other/twin.py', 2); write('lib/extra.py', 3)")
    kernel.run("sys.path.append(os.path.abspath('lib')); os.chdir('other')")
    assert kernel.value(load("twin")) == (2, "other")
    assert kernel.value(load("extra")) == (3, "other")
    kernel.run("write('late.py', 4); import late; os.remove('late.py')")
    kernel.run("needs = ray.remote(lambda: late.VALUE)")
    assert "No module named 'late'" in kernel.fail("ray.get(needs.remote())")
    assert kernel.value("write('late.py', 4); ray.get(needs.remote())") == 4


@pytest.mark.parametrize(
    ("entry", "file"), [("deps", "fresh/__init__.py"), ("deep/er/deps", "spaced/part.py")]
)
def test_a_directory_that_joined_the_path_before_it_existed(kernel, entry, file):
    module = file.removesuffix("/__init__.py").removesuffix(".py").replace("/", ".")
    kernel.run(f"""
sys.path.append(os.path.abspath({entry!r}))
load = ray.remote(lambda: __import__({module!r}, fromlist=["VALUE"]).VALUE)
""")
    assert "ModuleNotFoundError" in kernel.fail("ray.get(load.remote())")
    assert kernel.value(f"write('{entry}/{file}', 5); ray.get(load.remote())") == 5


@pytest.mark.parametrize(
    ("name", "value"), [("PYTHONHASHSEED", "str(2**40)"), ("LARGE", "'x' * 2**18")]
)
def test_a_variable_with_which_python_cannot_start_is_left_out(kernel, name, value):
    cell = kernel.run(f"""
os.environ.update({name}={value}, COLOUR={name!r})
try:
    read = ray.remote(lambda: (os.getenv({name!r}), os.getenv("COLOUR")))
    seen = ray.get(read.remote(), timeout=60)
finally:
    del os.environ[{name!r}]
""")
    assert kernel.value("seen") == (None, name)
    assert cell.printed.count(f"Python can't start with this value of {name}") == 1


def test_tasks_whose_directory_is_deleted(server):
    with server.kernel("doomed/old.ipynb") as kernel:
        kernel.run(
            PRELUDE
            + """
import contextlib, shutil, tempfile
raylab.ray_init()
save = ray.remote(lambda _: Path("saved.txt").write_text(os.getenv("COLOUR", "none")))
with tempfile.TemporaryDirectory() as scratch:
    @ray.remote(num_cpus=0)
    def until_deleted():
        while os.path.exists(scratch):
            time.sleep(0.02)
    deleted = until_deleted.remote()
    with contextlib.chdir(scratch):
        ref = save.remote(deleted)
ray.get(ref)
"""
        )
        assert (server.root / "doomed/saved.txt").read_text() == "none"

        kernel.run("shutil.rmtree(Path.cwd())\n%env COLOUR=blue")
        colour = "ray.remote(lambda: os.getenv('COLOUR'))"
        assert kernel.value(f"ray.get({colour}.remote(), timeout=60)") == "blue"
        other = "options(runtime_env={'env_vars': {'OTHER': '1'}})"
        assert kernel.value(f"ray.get({colour}.{other}.remote(), timeout=60)") == "blue"
        assert "FileNotFoundError" in kernel.fail("ray.get(save.remote(0))")
        assert "RayLab can't" not in str(kernel.messages)


def test_a_remote_function_in_an_edited_module_and_its_way_out(kernel):
    source = "Path('jobs.py').write_text('import ray\\n@ray.remote\\ndef f(): return {}')\n".format
    kernel.run(source(1) + "from jobs import f")
    cell = kernel.run(source(22) + "ray.get(f.remote())")
    (message,) = until(lambda: advice(cell))
    again = kernel.run(message.split("`")[1] + "\nfrom jobs import f; ray.get(f.remote())")
    assert (cell.displays(), again.displays(), again.printed) == (["1"], ["22"], "")


def test_an_upload_and_its_way_out_in_a_job_with_a_setup_hook(server):
    attach = "raylab.ray_init(runtime_env=env)"
    with server.kernel("uploaded/old.ipynb") as kernel:
        kernel.run(PRELUDE + "hook = lambda: os.environ.update(HOOKED='yes')")
        kernel.run("env = {'working_dir': '.', 'worker_process_setup_hook': hook}\n" + attach)
        kernel.run("write('pkg/sub/deep.py', 2); os.environ['COLOUR'] = 'red'")
        cell = kernel.run("ray.get(ray.remote(lambda: (*see(), os.getenv('HOOKED'))).remote())")
        assert cell.displays() == ["(1, 'red', 'yes')"]
        assert "pkg/sub/deep.py changed since" in until(lambda: advice(cell))[0]
        kernel.run("ray.shutdown()\n" + attach)
        cell = kernel.run("ray.get(look.remote())")
        assert (cell.displays(), cell.printed) == (["(2, 'red')"], "")
