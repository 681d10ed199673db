import numpy as np
import pytest
from logs import candidates_of, features_of, queries_of, random_histories, snapshot_of

from nextpick.data.durations import DAY
from nextpick.signals.traffic_since_seen import TrafficSinceSeen


@pytest.mark.parametrize(("marks", "error"), [(100, 1e-6), (4, 1 / 4)])
def test_it_is_the_share_of_the_items_events_after_the_historys_last(marks, error):
    histories, signal, items = random_histories(0), TrafficSinceSeen(marks=marks), range(15)
    state = signal.fit(snapshot_of(histories, 30 * DAY))
    found = features_of(signal, state, queries_of(histories, 30 * DAY, 15), candidates_of([items] * len(histories)))
    expected = []
    for own in histories:
        for item in items:
            times = [event.time for history in histories for event in history if event.item == item]
            expected.append(sum(time > own[-1].time for time in times) / max(len(times), 1) if own else np.nan)
    np.testing.assert_allclose(found["share"], expected, atol=error)
    assert np.nanmax(expected) > 0.5
    assert len(state["times"]) <= 12 * marks
