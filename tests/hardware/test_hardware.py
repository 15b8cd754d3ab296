import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext.hardware.limits import cpu_limit, memory_limit
from raylab_ext.hardware.machine import Gpu, Limit, visible_gpus
from tests.support.driver import A10, DENIED, GONE, H100, LOST, SLICED_A100, T4, uuid

EIGHT = [Gpu(n, uuid(n), uuid(n), "H100", None) for n in range(8)]
DETECT = """
import json, os
from raylab_ext.hardware.detect import detect
machine = detect(os.environ)
print(json.dumps([[[gpu.uuid, gpu.model] for gpu in machine.gpus], machine.describe_gpus()]))
"""


def detect(driver, *cards, **environ):
    """In a new process, since a library's search path is fixed at a process's start."""
    driver.install(*cards)
    environ = {**os.environ, **driver.env, **environ}
    return json.loads(subprocess.check_output([sys.executable, "-c", DETECT], env=environ))


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        (None, list(range(8))),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("2,3", [2, 3]),
        ("3, 2,", [3, 2]),
        ("0,1,8,2", [0, 1]),
        ("0,-1,2", [0]),
        ("1gpu2,2ampere", [1, 2]),
        ("1,1", []),
        (f"{uuid(5)},{uuid(1)[:6]}", [5, 1]),
        ("GPU-0", []),
        (f"0,{uuid(0)}", [0]),
    ],
)
def test_cuda_visible_devices(setting, indices):
    assert [gpu.index for gpu in visible_gpus(EIGHT, setting)] == indices


@given(st.lists(st.integers(-2, 9).map(str) | st.text(max_size=3), max_size=9), st.text(max_size=3))
def test_a_list_is_never_widened_and_ends_at_a_bad_entry(entries, rest):
    setting = ",".join(entries)
    visible = visible_gpus(EIGHT, setting)
    assert len(set(visible)) == len(visible) <= len(setting.split(","))
    assert visible_gpus(EIGHT, f"{setting},-1,{rest}") == visible


def test_cards_and_slices_through_the_driver(driver):
    gpus, sentence = detect(driver, H100, SLICED_A100)
    slices = [[uuid(1, n), "A100-1g.5gb"] for n in (1, 2, 3, 4)]
    assert gpus == [[uuid(0), "H100"], *slices]
    assert sentence == "This machine has 1xH100 and 4xA100-1g.5gb."
    assert detect(driver, H100, SLICED_A100, CUDA_VISIBLE_DEVICES=uuid(1, 3))[0] == [slices[2]]


def test_indices_of_mixed_models_are_in_cudas_order(driver):
    assert detect(driver, T4, A10, CUDA_VISIBLE_DEVICES="0")[0] == [[uuid(1), "A10"]]
    by_bus = detect(driver, T4, A10, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert by_bus[0] == [[uuid(0), "T4"]]


@pytest.mark.parametrize("lost", [LOST, GONE])
def test_a_lost_card_leaves_the_others(driver, lost):
    def cards(**environ):
        gpus, sentence = detect(driver, H100, lost, H100, H100, **environ)
        return [own_uuid for own_uuid, _ in gpus], sentence

    sentence = "This machine has 3xH100 (card 1 can't be used: GPU is lost)."
    assert cards() == ([uuid(0), uuid(2), uuid(3)], sentence)
    assert cards(CUDA_VISIBLE_DEVICES="1,2")[0] == [uuid(2)]


def test_an_entry_for_a_lost_card_does_not_end_the_list():
    left = EIGHT[1:]
    assert visible_gpus(left, f"{uuid(0)},{uuid(3)}", lost=[0]) == (EIGHT[3],)
    assert visible_gpus(left, "0,1,9,2", lost=[0]) == (EIGHT[1],)


def test_a_denied_card_is_not_lost_and_has_no_index(driver):
    found = detect(driver, DENIED, T4, CUDA_VISIBLE_DEVICES="0")
    assert found == [[[uuid(1), "T4"]], "This machine has 1xT4."]


def test_why_there_is_no_gpu(driver):
    assert "the NVIDIA driver answered: Driver Not Loaded" in detect(driver)[1]
    assert (
        "CUDA_VISIBLE_DEVICES='-1' hides 1 GPU" in detect(driver, T4, CUDA_VISIBLE_DEVICES="-1")[1]
    )


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A 192-core host, with a function that writes its control-group files."""
    monkeypatch.setattr(os, "cpu_count", lambda: 192)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192), raising=False)

    def write(membership, files):
        for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
            path = (tmp_path / "sys/fs/cgroup" / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "200000 100000", "memory.max": "1073741824"}),
        (
            "0::/pod/user",
            {
                "pod/user/cpu.max": "max 100000",
                "pod/user/memory.max": "max",
                "pod/cpu.max": "250000 100000",
                "pod/memory.max": "1073741824",
            },
        ),
        (
            "4:memory:/docker/1\n1:cpu,cpuacct:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": "200000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1073741824",
            },
        ),
    ],
)
def test_a_containers_limits(host, membership, files):
    root = host(membership, files)
    assert cpu_limit({}, root) == Limit(2, "the container's CPU quota")
    assert memory_limit({}, root) == Limit(2**30, "the container's memory limit")


def test_jupyterhubs_limits_and_a_cpu_set(host, monkeypatch):
    root = host("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"})
    assert cpu_limit({"CPU_LIMIT": "2.0"}, root) == Limit(2, "CPU_LIMIT")
    assert cpu_limit({"CPU_LIMIT": "0.5"}, root) == Limit(1, "CPU_LIMIT")
    assert memory_limit({"MEM_LIMIT": "1G"}, root) == Limit(2**30, "MEM_LIMIT")
    for nonsense in ("", "lots", "0", "nan", "inf", "-1"):
        assert cpu_limit({"CPU_LIMIT": nonsense}, root) == Limit(192)
        assert memory_limit({"MEM_LIMIT": nonsense}, root).source == ""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5})
    assert cpu_limit({}, root) == Limit(2, "its CPU set")
