"""Tiny models of each family of encoders, against what the family's own library gives its heads."""

import json

import numpy as np
import polars as pl
import pytest
from shops import purchases

from nextpick import Recommender
from nextpick.recipes import load_recipe

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
sentences = pytest.importorskip("sentence_transformers")
Image = pytest.importorskip("PIL.Image")

from sentence_transformers.sentence_transformer import modules as layers  # noqa: E402

from nextpick.neural import encoders  # noqa: E402

TEXTS = ["red mug", "a large straw hat for the summer"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TIMM = {
    "swin": ("swin_tiny_patch4_window7_224", {"embed_dim": 8, "depths": (1, 1), "num_heads": (1, 2)}),
    "efficientnetv2": ("tf_efficientnetv2_b0", {"channel_multiplier": 0.25, "depth_multiplier": 0.25}),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NEXTPICK_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    paths = [str(tmp_path / f"{number}.png") for number in range(3)]
    for path, height in zip(paths, (60, 90, 40), strict=True):
        Image.fromarray(random.integers(256, size=(height, 50, 3), dtype=np.uint8)).save(path)
    return paths


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def tokenizer():
    return transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def electra(folder):
    """With the function that gives its vector for a text."""
    words = tokenizer()
    model = transformers.ElectraModel(transformers.ElectraConfig(embedding_size=8, **SMALL)).eval()
    return saved(folder, model, words), lambda text: model(**words(text, return_tensors="pt")).last_hidden_state.mean(1)


def sentence_t5(folder):
    words = tokenizer()
    words.model_input_names = ["input_ids", "attention_mask"]
    config = transformers.T5Config(vocab_size=len(words), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model = transformers.T5EncoderModel(config).eval()
    projection = layers.Dense(16, 6, bias=False, activation_function=torch.nn.Identity())
    parts = [layers.Transformer(saved(folder / "base", model, words)), layers.Pooling(16), projection]
    sentences.SentenceTransformer(modules=parts, device="cpu").save(str(folder), create_model_card=False)

    def vector(text):
        return projection.linear(model(words(text, return_tensors="pt").input_ids).last_hidden_state.mean(1))

    return str(folder), vector


def from_timm(family, folder):
    """With the function that gives its vector for a photo."""
    timm = pytest.importorskip("timm")
    architecture, arguments = TIMM[family]
    model = timm.create_model(architecture, **arguments).eval()
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_args": arguments}))
    model.reset_classifier(0)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return str(folder), lambda photo: model(prepare(photo)[None])


def from_transformers(family, folder):
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    sizes = {"image_size": 32, "patch_size": 4}
    if family == "clip":
        config = transformers.CLIPConfig(text_config=SMALL, vision_config=SMALL | sizes, projection_dim=6)
        model = transformers.CLIPModel(config)
    elif family == "vit":
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL, **sizes))
    else:
        config = transformers.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4, **sizes)
        model = transformers.SwinForImageClassification(config)
    name = saved(folder, model.eval(), processor)
    model.classifier = torch.nn.Identity()

    def vector(photo):
        pixels = processor(images=photo, return_tensors="pt").pixel_values
        if family == "clip":
            return model.visual_projection(model.vision_model(pixels).pooler_output)
        return model(pixels).logits

    return name, vector


def assert_vectors(found, expected):
    expected = torch.cat(expected).detach().numpy()
    np.testing.assert_allclose(found, expected, atol=0.01 * abs(expected).max())


@pytest.mark.parametrize("make", [electra, sentence_t5])
def test_a_text_is_pooled_as_its_family_is(make, tmp_path):
    name, vector = make(tmp_path / "encoder")
    assert_vectors(encoders.encode_texts(name, TEXTS), [vector(text) for text in TEXTS])


@pytest.mark.parametrize(
    ("make", "family"),
    [*((from_timm, own) for own in TIMM), *((from_transformers, own) for own in ("swin", "vit", "clip"))],
)
def test_a_photo_is_pooled_as_its_family_is(make, family, photos, tmp_path):
    name, vector = make(family, tmp_path / "encoder")
    assert_vectors(encoders.encode_images(name, photos), [vector(Image.open(path)) for path in photos])


def test_the_large_recipe_fits_with_its_four_architectures(photos, tmp_path):
    named = load_recipe("hm-two-tower-large", "purchase").signals["towers"].content
    families = ("electra", "sentence-t5", "swin", "efficientnetv2")
    assert all(own in name for own, name in zip(families, named.text_encoders + named.image_encoders, strict=True))
    texts = [make(tmp_path / make.__name__)[0] for make in (electra, sentence_t5)]
    images = [from_timm(family, tmp_path / family)[0] for family in TIMM]
    recipe = tmp_path / "tiny.toml"
    encoders_named = f"text_encoders = {texts}\nimage_encoders = {images}"
    recipe.write_text(f'extends = "hm-two-tower-large"\n[signals.towers.content]\n{encoders_named}')
    shop = purchases()
    items = shop.items.with_columns(image=pl.Series(photos).gather(np.arange(len(shop.items)) % 3))
    model = Recommender("purchase", k=3, recipe=recipe).fit(shop.events, items)
    assert model.model.pipeline.states["towers"]["ranker.key.weight"].shape[1] == 64
    assert len(model.recommend(["u0001"])) == len(model.similar(["i01"], k=3)) == 3
