"""Real small encoders, which the first run downloads."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from shops import prepare, purchases

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")

from nextpick import InputError  # noqa: E402
from nextpick.data.snapshot import Snapshot  # noqa: E402
from nextpick.neural import encoders  # noqa: E402
from nextpick.neural.settings import Content  # noqa: E402
from nextpick.signals.common.matrix import unit_rows  # noqa: E402
from nextpick.signals.item_content import content_columns  # noqa: E402

TEXT, IMAGE = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NEXTPICK_CACHE", str(tmp_path / "cache"))


def stripes(path, period):
    Image.fromarray(np.tile((np.arange(96) // period % 2 * 255).astype(np.uint8), (96, 1))).save(path)
    return str(path)


def test_texts_are_near_by_meaning_and_encoded_once(monkeypatch):
    texts = ["woollen winter sweater", "warm knitted jumper", "steel frying pan", "", None]
    vectors = encoders.encode_texts(TEXT, texts)
    cosines = unit_rows(vectors) @ unit_rows(vectors)[0]
    assert cosines[1] > cosines[2] + 0.2
    assert not vectors[3:].any()
    monkeypatch.setattr(encoders, "_loaded", None)
    np.testing.assert_array_equal(encoders.encode_texts(TEXT, texts[::-1]), vectors[::-1])


def test_images_are_near_by_look_and_cached_by_content(tmp_path, monkeypatch):
    Image.new("RGB", (80, 120), "red").save(tmp_path / "red.jpg")
    (tmp_path / "broken.jpg").write_text("not a photo")
    others = [str(tmp_path / name) for name in ("red.jpg", "broken.jpg", "absent.jpg")]
    vectors = encoders.encode_images(
        IMAGE, [stripes(tmp_path / "a.png", 6), stripes(tmp_path / "b.png", 8), *others, None]
    )
    cosines = unit_rows(vectors) @ unit_rows(vectors)[0]
    assert cosines[1] > cosines[2] + 0.1
    assert not vectors[3:].any()
    monkeypatch.setattr(encoders, "_loaded", None)
    np.testing.assert_array_equal(encoders.encode_images(IMAGE, [stripes(tmp_path / "copy.png", 8)])[0], vectors[1])


def test_an_unchanged_photo_is_not_read_again_and_a_changed_one_is(tmp_path, monkeypatch):
    path = stripes(tmp_path / "a.png", 6)
    first = encoders.encode_images(IMAGE, [path])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", None)
        np.testing.assert_array_equal(encoders.encode_images(IMAGE, [path]), first)
    assert not np.allclose(encoders.encode_images(IMAGE, [stripes(path, 30)]), first)


def test_a_tokenizers_tf_idf_joins_words_with_a_common_piece():
    titles = ["snorkelling", "snorkel", "teapots", "teapot", None]
    items = pl.DataFrame({"item": [f"i0{number}" for number in range(5)], "title": titles})
    task, data = prepare(purchases(20).events, "purchase", items)
    settings = Content(tokenizer=TEXT, tf_idf_width=1)
    block, _ = content_columns(Snapshot.of(data, task.now(data)), data.items.encode(items["item"]), settings)
    assert block[0] @ block[1] > 0.5 > block[0] @ block[2]
    assert block[4].tolist() == [0, 1]


def test_encoders_from_the_hub_and_a_folder_combine_with_gaps_marked(tmp_path):
    for kind in (transformers.AutoTokenizer, transformers.AutoModel):
        kind.from_pretrained(TEXT).save_pretrained(tmp_path / "mine")
    photos = [stripes(tmp_path / "a.png", 6), None, stripes(tmp_path / "b.png", 30)]
    items = pl.DataFrame({"item": ["i00", "i01", "i02"], "title": [None, "blue mug", "straw hat"], "image": photos})
    task, data = prepare(purchases(20).events, "purchase", items)
    settings = Content(
        text_encoders=(TEXT, str(tmp_path / "mine")), image_encoders=(IMAGE,), text_width=1, image_width=1
    )
    columns, _ = content_columns(Snapshot.of(data, task.now(data)), data.items.encode(items["item"]), settings)
    assert columns[:, 1::2].T.tolist() == [[1, 0, 0], [1, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(columns[:, 0], columns[:, 2])


def test_a_folder_that_holds_no_encoder_is_named(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=r"Cannot load the encoder .*empty"):
        encoders.encode_texts(str(tmp_path / "empty"), ["mug"])
