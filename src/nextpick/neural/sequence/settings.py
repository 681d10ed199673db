"""What a recipe can say about the transformer."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from nextpick.neural.settings import Content
from nextpick.settings import Settings

HEADS = 2


class SequenceNetwork(Settings):
    """The transformer and its training."""

    width: int = Field(64, ge=HEADS, le=1024, multiple_of=HEADS, description="The width of an item's vector.")
    layers: PositiveInt = Field(1, description="Blocks of attention.")
    history: PositiveInt = Field(20, description="How many of a history's latest steps it reads.")
    content: Content | Literal[False] = Field(
        Content(), description="What describes an item beside its id. With false, there are only ids."
    )
    examples: PositiveInt = Field(1_000_000, description="How many of the latest events it learns to predict.")
    epochs: PositiveInt = Field(4, description="Passes over those.")
    batch: PositiveInt = Field(1024, description="About how many are predicted in one step.")
    negatives: PositiveInt = Field(1024, description="How many negatives a batch shares.")
    scale: float = Field(12, gt=0, le=40, description="The factor on the cosines in the loss.")
    dropout: float = Field(0.2, ge=0, lt=1, description="The dropout rate of the steps' vectors.")
    learning_rate: PositiveFloat = Field(0.003, description="Adam's first learning rate, for the layers.")
    id_learning_rate: PositiveFloat = Field(0.3, description="Adagrad's, as the length of an id's first step.")
    seed: NonNegativeInt = Field(0, description="Seeds the first weights, the batches and the negatives.")
