"""What a recipe can say about the networks."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from nextpick.settings import Settings


class Content(Settings):
    """What the item embedding is made of, beside the item's id."""

    text_encoders: tuple[str, ...] = ()  # hub names or folders
    image_encoders: tuple[str, ...] = ()
    image_column: str = "image"  # of the items table, with each photo's path
    text_width: PositiveInt = 128  # of each encoder's output after its SVD
    image_width: PositiveInt = 128
    tf_idf_width: NonNegativeInt = 128
    category_width: NonNegativeInt = 16
    id_dropout: float = Field(0.3, ge=0, le=1)  # items that train without their id teach the rest to stand alone


class Ranking(Settings):
    loss: Literal["approx-ndcg", "rank-difference", "squared-rank-difference"] = "rank-difference"
    negatives: PositiveInt = 128
    shortlist: PositiveInt = 256  # the nearest items, from which the negatives are drawn
    attended: PositiveInt = 32  # the history's latest items
    width: PositiveInt = 16  # of the attention
    examples: PositiveInt = 20_000  # the latest pairs, which the ranker meets before the towers do
    share: float = Field(0.3, gt=0, lt=1)  # but no more than this share of all
    epochs: PositiveInt = 2
    learning_rate: PositiveFloat = 0.005


class Network(Settings):
    width: int = Field(64, ge=2, le=1024)
    history: PositiveInt = 200  # distinct items, from the latest back
    content: Content | Literal[False] = Content()  # false leaves item ids alone
    ranking: Ranking | Literal[False] = False

    pairs: Literal["day", "step"] = "day"  # what is predicted from all before it; without a calendar, always steps
    ahead: PositiveInt = 1  # how many of the user's days or steps count as targets
    targets: Literal["all", "new"] = "all"  # new leaves the history's items out of the loss
    segment: str = "age"  # the users' number by whose tens the batches of a day are split
    examples: PositiveInt = 1_000_000  # the latest pairs are kept
    epochs: PositiveInt = 2
    batch: PositiveInt = 256
    negatives: PositiveInt = 4096  # shared by a batch, beside its own targets
    popular: PositiveInt = 10_000  # the best sellers that they are drawn from
    sales_power: float = Field(1.0, ge=0, le=1)  # of the sales that they are drawn in proportion to
    correction: float = Field(1.0, ge=0, le=1)  # how far the loss undoes that draw's bias
    scale: float | None = Field(None, gt=0, le=40)  # of the cosines; AdaCos sets it if this does not
    dropout: float = Field(0.0, ge=0, lt=1)  # of the history's vectors
    learning_rate: PositiveFloat = 0.003
    id_learning_rate: PositiveFloat = 0.1
    factor_passes: NonNegativeInt = 0  # above 0, ids start from an SVD of the histories and not from noise
    seed: NonNegativeInt = 0
