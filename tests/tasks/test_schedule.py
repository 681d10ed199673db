import numpy as np
import pytest
from shops import QUICK, baskets, purchases, quick

from nextpick import InputError
from nextpick.tasks.purchase import Purchase
from nextpick.tasks.schedule import Schedule
from nextpick.tasks.seasons import SeasonalSchedule
from nextpick.train import train
from nextpick.train.fit_setup import FitSetup


def test_a_product_takes_its_own_periods_or_the_recent_ones_less_its_spikes():
    schedule = SeasonalSchedule(only={0: (10,)}, never={1: (30,)})
    items = np.repeat([0, 1, 2], 3)
    cutoffs = np.tile([10, 20, 30], 3)
    usable = schedule.usable(items, cutoffs, recent=cutoffs > 10)
    assert usable.reshape(3, 3).tolist() == [[True, False, False], [False, True, False], [False, True, True]]


def test_a_fit_is_reused_unless_other_products_are_in_season():
    assert SeasonalSchedule(never={1: (30,)}).can_reuse(SeasonalSchedule())
    assert not SeasonalSchedule(only={0: (10,)}).can_reuse(SeasonalSchedule())


def test_any_task_can_add_folds_and_notes():
    class WithAnEarlyWeek(Purchase):
        def schedule(self, data, now, options):
            return Schedule(extra_folds=tuple(self.folds(data, 3)[1:]), notes=("an early week is kept",))

    task, data = WithAnEarlyWeek().bind(purchases().fit().model.data)
    recipe = quick(training=QUICK.get("training", {}) | {"folds": 1})
    assert [fold.now for fold in FitSetup(data, task, recipe, 0).folds] == [fold.now for fold in task.folds(data, 3)]
    assert "Note: an early week is kept." in train(data, task, recipe, 0).summary.notes


def test_other_tasks_refuse_named_periods():
    with pytest.raises(InputError, match="only for --task adoption"):
        purchases().fit(quick(training={"periods": {"tax": ["2015-06"]}}))


@pytest.mark.parametrize(("enough", "folds"), [(None, 6), (250, 3), (1, 1)])
def test_earlier_folds_are_left_out_once_there_are_enough_queries(enough, folds):
    task, data = baskets(users=100, calendar=False).prepared()
    recipe = quick(training={"folds": 5, "enough_queries": enough})
    assert len(FitSetup(data, task, recipe, seed=0).recent_folds) == folds
