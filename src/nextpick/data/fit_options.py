"""What a model remembers of how it was fitted."""

from nextpick.options.reading import ReadOptions
from nextpick.settings import Settings


class FitOptions(Settings):
    """What a user said to `fit` beside the task and the recipe."""

    reading: ReadOptions = ReadOptions()
    seed: int = 0
    journals: dict[str, int] = {}  # by a journal's id, the position up to which its records were folded in
