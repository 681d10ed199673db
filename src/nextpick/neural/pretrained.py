"""Pretrained text and image models, each pooled into one vector as its own family is."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nextpick.errors import require
from nextpick.kernels.arrays import Array
from nextpick.neural.devices import device, to_array
from nextpick.runtime.executor import map_shards

Encode = Callable[[list[Any]], list[Array | None]]  # None for an input that cannot be read
_MAX_TOKENS = 128
_LEAST_PIXELS = (512, 512)  # a larger JPEG is decoded at a half, a quarter or an eighth, which is much faster


def text_encoder(name: str) -> Encode:
    """The model with this `name`, with the pooling and projection that it names, or else the mean over tokens."""
    library = require("sentence_transformers", "neural")
    model = library.SentenceTransformer(name, device=str(device()), trust_remote_code=False)
    model.max_seq_length = min(model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
    model.float()
    return lambda texts: list(model.encode(texts, batch_size=len(texts), show_progress_bar=False))


def tokenizer(name: str) -> Callable[[str], list[str]]:
    """What splits a text into the tokens of the model with this `name`."""
    return require("transformers", "neural").AutoTokenizer.from_pretrained(name, trust_remote_code=False).tokenize


def image_encoder(name: str) -> Encode:
    """The model with this `name`, for the paths of photos."""
    transformers = require("transformers", "neural")
    if transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type == "timm_wrapper":
        require("timm", "timm")
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    model, loading = transformers.AutoModel.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    model = model.to(device()).eval()
    has_pooler = not any("pooler" in key for key in loading["missing_keys"])

    def pixels_of(path: str) -> Tensor | None:
        photo = _opened(path)
        return None if photo is None else processor(images=photo, return_tensors="pt")["pixel_values"]

    def encode(paths: list[str]) -> list[Array | None]:
        by_shape: dict[tuple[int, ...], dict[int, Tensor]] = {}  # some processors keep a photo's proportions
        for position, pixels in enumerate(map_shards(pixels_of, paths)):
            if pixels is not None:
                by_shape.setdefault(tuple(pixels.shape), {})[position] = pixels
        vectors: dict[int, Array] = {}
        for batch in by_shape.values():
            pooled = _pooled(model, torch.cat(list(batch.values())).to(device()), has_pooler)
            vectors.update(zip(batch, to_array(pooled), strict=True))
        return [vectors.get(position) for position in range(len(paths))]

    return encode


def _opened(path: str) -> Any:
    images = require("PIL.Image", "neural")
    try:
        with images.open(path) as file:
            file.draft("RGB", _LEAST_PIXELS)
            return require("PIL.ImageOps", "neural").exif_transpose(file).convert("RGB")
    except (OSError, images.DecompressionBombError):
        return None


def _pooled(model: Any, pixels: Tensor, has_pooler: bool) -> Tensor:
    """[photos, width]: what the model's own head would read."""
    if hasattr(model, "get_image_features"):  # CLIP and its kin, whose `forward` also wants a text
        return model.get_image_features(pixel_values=pixels).pooler_output
    outputs = model(pixel_values=pixels)
    if has_pooler and outputs.get("pooler_output") is not None:
        return outputs.pooler_output.flatten(1)
    states = outputs.last_hidden_state
    if states.ndim == 3:  # ViT's checkpoints lack its pooling layer, and their heads read the class token
        return states[:, 0]
    return states.mean(dim=(2, 3))
