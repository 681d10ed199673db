import numpy as np
from logs import random_histories, snapshot_of

from nextpick.data.durations import DAY
from nextpick.signals.slist import Slist


def test_the_weights_are_a_ridge_regression_of_each_step_on_those_before():
    histories = random_histories(0, users=60)
    state = Slist(half_life_steps=1).fit(snapshot_of(histories, now=100 * DAY))
    inputs, targets = [], []
    for history in histories:
        times = sorted({event.time for event in history})
        steps = [np.bincount([e.item for e in history if e.time == time], minlength=12) for time in times]
        for at, step in enumerate(steps):
            inputs.append(sum((0.5**back * before for back, before in enumerate(steps[:at][::-1][:4])), np.zeros(12)))
            targets.append(step)
    inputs, targets = np.array(inputs)[:, state["pool"]], np.array(targets)[:, state["pool"]]
    gram = inputs.T @ inputs
    expected = np.linalg.solve(gram + gram.diagonal().mean() * np.eye(12), inputs.T @ targets)
    np.testing.assert_allclose(state["weights"], expected / np.abs(expected).mean(), atol=1e-3)
