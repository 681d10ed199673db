"""Text in any encoding is read exactly, or raises the question that settles it."""

import gzip
import json

import pytest

from nextpick import InputError
from nextpick.io.files.parts import FileSettings
from nextpick.io.files.sources import read_parts
from nextpick.questions import OpenQuestions

WESTERN = [
    "crème",
    "Zoë",
    "Größe Käse",
    "£5 voucher",
    "Men\u2019s Acme® \u2013 €5",
    "pão maçã",
    "CRÈME BRÛLÉE CAFÉ",
    "caffè tiramisù",
    "smørbrød niño Müller",
]
OTHERS = [
    ("cp1250", "masło żurek"),
    ("cp1250", "čaj"),
    ("cp1250", "Łukasz"),
    ("cp1250", "szőlő"),
    ("cp1251", "молоко"),
    ("cp1253", "ψωμί"),
    ("cp1254", "yoğurt"),
    ("cp1257", "sūris mėsa"),
    ("cp932", "牛乳パン"),
    ("gbk", "牛奶"),
    ("mac_roman", "crème Müller"),
    ("cp850", "Größe Müller"),
    ("utf-16-le", "crème"),
]


def log_text(item, plain_rows=3):
    return "user;item\r\n" + "ann;mug\r\n" * plain_rows + f"bob;{item}\r\n"


def last_item(folder, content, encoding=None, name="log.csv"):
    (folder / name).write_bytes(content)
    (part,) = read_parts(folder / name, FileSettings(encoding=encoding))
    return part.table["item"][-1]


@pytest.mark.parametrize("item", WESTERN)
def test_western_text_needs_no_flag(tmp_path, item):
    assert last_item(tmp_path, log_text(item).encode("cp1252")) == item


def test_an_accent_far_down_in_plain_compressed_and_json_files(tmp_path):
    content = log_text("crème", plain_rows=300_000).encode("cp1252")
    assert last_item(tmp_path, content) == "crème"
    assert last_item(tmp_path, gzip.compress(content), name="log.csv.gz") == "crème"
    record = json.dumps({"item": "crème"}, ensure_ascii=False)
    assert last_item(tmp_path, record.encode("cp1252"), name="log.jsonl") == "crème"
    assert last_item(tmp_path, f"[{record}]".encode("cp1252"), name="log.json") == "crème"


@pytest.mark.parametrize(("encoding", "item"), OTHERS)
def test_other_encodings_are_a_question_until_they_are_named(tmp_path, encoding, item):
    content = log_text(item).encode(encoding)
    with pytest.raises(OpenQuestions, match=r"(?s)log.csv .*--encoding"):
        last_item(tmp_path, content)
    assert last_item(tmp_path, content, encoding) == item


def test_the_question_shows_the_readings_and_its_answer_works(tmp_path):
    content = log_text("молоко").encode("cp1251")
    with pytest.raises(OpenQuestions, match="windows-1251 reads 'молоко'") as raised:
        last_item(tmp_path, content)
    assert last_item(tmp_path, content, **raised.value.questions[0].answers[0]) == "молоко"


@pytest.mark.parametrize("flag", [None, "cp1251"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_wins_over_the_flag(tmp_path, encoding, flag):
    text = "\ufeff" + log_text("żółty 茶").replace(";", "\t")
    assert last_item(tmp_path, text.encode(encoding), flag, "log.txt") == "żółty 茶"


def test_utf8_wins_over_the_flag(tmp_path):
    assert last_item(tmp_path, log_text("crème").encode(), "cp1252") == "crème"


def test_a_file_in_two_encodings_is_not_garbled(tmp_path):
    content = log_text("café").encode() + "cy;crème\r\n".encode("cp1252")
    with pytest.raises(InputError, match=r"not UTF-8 text throughout.*cr\\xe8me"):
        last_item(tmp_path, content)


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_an_unknown_encoding(tmp_path, name):
    with pytest.raises(InputError, match=f"--encoding '{name}' is not a known encoding"):
        last_item(tmp_path, log_text("mug").encode(), name)


def test_a_byte_that_the_encoding_lacks(tmp_path):
    content = log_text("x", plain_rows=200_000).encode() + b"cy;\x81\r\n"
    with pytest.raises(InputError, match=r"log.csv, line 200003: the byte 0x81 is not cp1252"):
        last_item(tmp_path, content, "cp1252")
