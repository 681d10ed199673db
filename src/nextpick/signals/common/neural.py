"""A base for the signals that train a network with PyTorch."""

from importlib.util import find_spec

from nextpick.errors import require
from nextpick.neural.settings import Content
from nextpick.neural.startup import load_torch
from nextpick.signals.base import Signal


class NeuralSignal(Signal):
    """It needs the extra `neural`. A subclass has the setting `content`, which may name pretrained encoders."""

    family = "neural"
    tolerance = 1e-4

    @property
    def cacheable(self) -> bool:
        """An encoder or a photo can change under its name."""
        return not self._uses_encoders()

    def check(self) -> None:
        """Fail now if a package that training needs is missing."""
        load_torch()
        if self._uses_encoders():
            for module in ("transformers", "sentence_transformers"):
                if not find_spec(module):  # importing takes seconds, which cached outputs do not need
                    require(module, "neural")

    def _uses_encoders(self) -> bool:
        content: Content | bool = dict(self)["content"]
        return isinstance(content, Content) and content.uses_encoders
