import pytest

from raylab_ext.queue.snapshot import commands_to_end_detached

ACTOR = {"actor_id": "a", "job_id": "01", "name": "", "ray_namespace": "n", "is_detached": True}
GROUP = {"placement_group_id": "a", "creator_job_id": "01", "name": "g", "is_detached": True}


@pytest.mark.parametrize(
    ("row", "command"),
    [
        ({**ACTOR, "class_name": "A", "name": "it's"}, """ray.kill(ray.get_actor("it's", 'n'))"""),
        ({**ACTOR, "class_name": "A"}, None),
        (
            {**ACTOR, "class_name": "ServeReplica:app:A", "name": "r", "ray_namespace": "serve"},
            None,
        ),
        (GROUP, None),
        ({**ACTOR, "class_name": "JobSupervisor", "name": "j"}, None),
        ({**ACTOR, "class_name": "A", "is_detached": False}, None),
    ],
)
def test_what_ends_a_detached_holder(row, command):
    assert commands_to_end_detached([], [row]).get("a") == command
