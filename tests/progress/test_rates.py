import pytest

from raylab_ext.progress.rates import Rate


def steady(batches):
    """After a minute of start-up, two workers each end 10 rows every five seconds."""
    rate = Rate(started_at=0)
    for batch in range(batches):
        rate.add(60 + 5 * batch, 20 * batch + 10)
        rate.add(60.3 + 5 * batch, 20 * batch + 20)
    return rate


def test_the_estimate_leaves_out_the_start_up():
    assert steady(4).per_second(76) == pytest.approx(4)
    assert steady(4).expected_end(76, total=480) == pytest.approx(175)


def test_there_is_no_estimate_from_few_batches_or_after_a_stall():
    assert Rate(started_at=0).per_second(10) is None
    assert steady(3).expected_end(71, total=480) is None
    assert steady(4).expected_end(100, total=480) is None
    assert steady(4).per_second(110) == pytest.approx(60 / 45)
