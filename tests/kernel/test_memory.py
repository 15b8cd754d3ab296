import psutil

from raylab_ext.tasks.kernel.memory import Trimmer
from tests.support.waiting import until


def test_freed_memory_goes_back_once_a_long_queue_has_ended():
    def megabytes():
        return psutil.Process().memory_info().rss / 2**20

    blocks = [b"x" * size for size in [5000] * 40_000]
    peak = megabytes()
    blocks = blocks[::100]  # Scattered, so that the heap can't simply shrink.
    assert megabytes() > peak - 20
    trimmer = Trimmer()
    trimmer.note_ended(40_000)
    trimmer.note_unfinished(1)
    until(lambda: megabytes() < peak - 100, 10)
