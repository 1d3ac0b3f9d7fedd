from madang.system.backoff import backoff


def test_the_wait_grows_to_its_limit():
    assert [backoff(failures, first=0.5, longest=3) for failures in range(6)] == [0.5, 0.5, 1, 2, 3, 3]
    assert backoff(3, first=1, longest=60, factor=3) == 9


def test_a_very_long_outage_does_not_overflow():
    assert backoff(10**9, first=0.5, longest=300, factor=1.5) == 300


def test_jitter_only_shortens_the_wait():
    waits = {backoff(9, first=1, longest=60, jitter=0.5) for _ in range(100)}
    assert len(waits) > 1
    assert min(waits) >= 30
    assert max(waits) <= 60
