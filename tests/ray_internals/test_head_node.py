from types import SimpleNamespace

from raylab_ext.ray_internals.nodes.quick_node import QuickHead


def process(poll):
    return SimpleNamespace(process=SimpleNamespace(poll=poll))


def test_the_dashboard_may_start_while_processes_are_checked():
    node = object.__new__(QuickHead)

    def poll_as_the_dashboard_starts():
        node.all_processes["dashboard"] = [process(lambda: None)]

    raylet = process(lambda: 1)
    node.all_processes = {"gcs_server": [process(poll_as_the_dashboard_starts)], "raylet": [raylet]}
    assert node.ended() == ["raylet"]
