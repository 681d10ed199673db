"""What a model remembers of how it was fitted."""

from nextpick.data.columns import Columns
from nextpick.settings import Settings


class FitOptions(Settings):
    """What a user said to `fit` beside the task and the recipe."""

    columns: Columns = Columns()
    all_dates: bool = False  # keep the rows that are dated far from the rest
    force: bool = False  # take a log whose last period looks incomplete
    seed: int = 0
