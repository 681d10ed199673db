"""What a recipe can say about the networks."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from nextpick.settings import Settings

ID_DROPOUT = 0.3  # the share of items that train without their id, so that content can stand alone
REFRESHED = 1024  # the most items that the item tower runs on in a step for the histories alone


class Content(Settings):
    """What the item embedding is made of, beside the item's id."""

    text_encoders: tuple[str, ...] = Field((), description="Pretrained text models, as hub names or folders.")
    image_encoders: tuple[str, ...] = Field((), description="Pretrained image models, as hub names or folders.")
    image_column: str = Field("image", description="The items table's column with each photo's path.")
    text_width: PositiveInt = Field(128, description="The width of each text encoder's output after its SVD.")
    image_width: PositiveInt = Field(128, description="The width of each image encoder's output after its SVD.")
    tf_idf_width: NonNegativeInt = Field(128, description="The width of the texts' TF-IDF after its SVD. 0 omits it.")
    tokenizer: str | None = Field(
        None, description="A hub name or a folder. With one, the TF-IDF is of its tokens, and is reduced by PCA."
    )
    categories: tuple[str, ...] = Field(
        (), description="The items table's columns to embed. Unless it has them all, they are chosen from the data."
    )
    category_width: NonNegativeInt = Field(
        16, description="The width of each category column's embedding. 0 omits categories."
    )

    @property
    def uses_encoders(self) -> bool:
        """Whether it names a pretrained model."""
        return bool(self.text_encoders or self.image_encoders or self.tokenizer)


class AttentionSettings(Settings):
    """The cross-attention ranker on top of the towers."""

    loss: Literal["approx-ndcg", "rank-difference", "squared-rank-difference"] = Field(
        "rank-difference", description="The loss on the positives' smoothed ranks."
    )
    negatives: PositiveInt = Field(128, description="How many negatives are drawn for a list.")
    shortlist: PositiveInt = Field(256, description="How many of the nearest items the negatives are drawn from.")
    attended: PositiveInt = Field(32, description="How many of the history's latest items a candidate attends to.")
    width: PositiveInt = Field(16, description="The width of the attention.")
    heads: PositiveInt = Field(1, description="How many heads share that width.")
    examples: PositiveInt = Field(
        20_000, description="How many of the latest pairs the ranker trains on. It meets them before the towers do."
    )
    share: float = Field(0.3, gt=0, lt=1, description="The largest share of all pairs that the ranker may take.")
    epochs: PositiveInt = Field(2, description="Passes over the ranker's lists.")
    learning_rate: PositiveFloat = Field(0.005, description="Adam's first learning rate, which falls to 0.")

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be shared by {self.heads} heads")
        return self


class TowerSettings(Settings):
    """The two towers and their training."""

    width: int = Field(64, ge=2, le=1024, description="The width of the item and query vectors.")
    history: PositiveInt = Field(200, description="How many distinct items a history keeps, from the latest back.")
    content: Content | Literal[False] = Field(
        Content(), description="What describes an item beside its id. With false, there are only ids."
    )
    cross: Literal["sum", "side-by-side"] = Field(
        "sum", description="What DCNv2 crosses: the sum of the id and the content, or each modality beside the others."
    )
    ranking: AttentionSettings | Literal[False] = Field(False, description="A table switches the ranker on.")

    pairs: Literal["day", "step"] = Field(
        "day", description="What is predicted from all before it. A log without a calendar always uses steps."
    )
    targets: Literal["all", "new"] = Field("all", description="With new, the history's items stay out of the loss.")
    segment: str = Field("age", description="The users table's number by whose tens a day's batches are split.")
    examples: PositiveInt = Field(1_000_000, description="How many of the latest pairs are kept.")
    epochs: PositiveInt = Field(2, description="Passes over the pairs.")
    batch: PositiveInt = Field(256, description="The most pairs in one step.")
    least_batch: PositiveInt = Field(64, description="Days and segments with fewer pairs share a step with the next.")
    negatives: PositiveInt = Field(4096, description="How many negatives a batch shares, beside its targets.")
    popular: PositiveInt = Field(10_000, description="How many best sellers the negatives are drawn from.")
    sales_power: float = Field(
        1.0, ge=0, le=1, description="Negatives are drawn in proportion to their sales to this power."
    )
    correction: float = Field(1.0, ge=0, le=1, description="How far the loss undoes the bias of the negatives' draw.")
    scale: float | None = Field(
        None, gt=0, le=40, description="A fixed scale for the cosines in the loss. Without it, AdaCos sets one."
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="The dropout rate of the history's vectors.")
    learning_rate: PositiveFloat = Field(0.003, description="Adam's learning rate, for the layers.")
    id_learning_rate: PositiveFloat = Field(
        0.1, description="Adagrad's learning rate, as the length of an id's or a category's first step."
    )
    factor_passes: NonNegativeInt = Field(
        0, description="Above 0, ids start from an SVD of the histories with this many passes, and not from noise."
    )
    seed: NonNegativeInt = Field(0, description="Seeds the first weights, the batches and the negatives.")
