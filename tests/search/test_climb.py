"""The radii by which a lower bound is raised."""

import pytest

from milpverify import clock
from milpverify.search.climb import next_attempt


@pytest.fixture
def moment(monkeypatch):
    moment = [0.0]
    monkeypatch.setattr(clock, "now", lambda: moment[0])
    return moment


def test_an_attempt_only_shrinks_and_never_below_what_is_proved(moment):
    attempt, radii = next_attempt(0.5, 1.0, 1.0, 60.0), []
    for moment[0] in (0, 1, 10, 29, 30, 100):
        radii.append(attempt.radius())
    assert radii == sorted(radii, reverse=True) and 0.5 < radii[0] < 1 and radii[-1] == 0.5


def test_steps_shrink_with_the_time_left_and_the_last_takes_all_of_it(moment):
    quick, slow = (next_attempt(0.5, 1.0, seconds, 60.0) for seconds in (0.1, 20))
    assert quick.top > slow.top and quick.until < slow.until == 60
    assert next_attempt(0.5, 1.0, 70, 60.0) is None
