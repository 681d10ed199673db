"""Text in any encoding to UTF-8. A doubt is refused, since a wrong guess would change ids and names unnoticed."""

import codecs
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from nextpick.errors import InputError
from nextpick.io.files.file import File
from nextpick.runtime.progress import logger

Result = TypeVar("Result")

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WESTERN = "windows-1252"
# What Windows, Excel for Mac and DOS tills write.
_CANDIDATES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp932", "gb18030", "big5", "cp949", "mac_roman", "cp850"),
)
# Western text is the commonest by far, so another reading must score this many times higher to raise a doubt.
_WESTERN_ODDS = 1.8
# The detector cannot tell these Icelandic letters from the Turkish ones that have the same bytes.
_DOUBTFUL_LETTERS = re.compile("[ðþýÐÞÝ\ufffd]")
# These tell nothing of the language.
_SIGNS = "€\u2018\u2019“”„•\u2013—…™®©°§«»µ±\u00d7²\u00a0"
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
_SAMPLE_WORDS = 5_000


def check_encoding_name(name: str | None) -> None:
    """Refuse a name that is not that of a text encoding."""
    if name is None:
        return
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding {name!r} is not a known encoding. Usual ones are windows-1252, windows-1250, windows-1251, "
            "cp932 (Shift-JIS), gb18030 and utf-16."
        ) from error


def read_as_utf8(read: Callable[[File], Result], file: File, encoding: str | None) -> Result:
    """Apply a reader of UTF-8, which raises UnicodeDecodeError on anything else, to text in any encoding.

    `encoding` counts only for a file that is not Unicode. UTF-8 is tried first, so that it costs no extra pass.
    """
    head = file.read(1000)
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
    has_zeros = head.count(0) > len(head) / 10  # UTF-16 without a mark would pass for UTF-8
    if has_zeros and not (marked or encoding):
        raise InputError(f"{file.where} is not UTF-8 text. If it is UTF-16, give --encoding utf-16-le or utf-16-be.")
    if not has_zeros:
        with suppress(UnicodeDecodeError):
            return read(file)
    return read(_transcoded(file, marked or encoding or _detect(file)))


def check_utf8(file: File) -> None:
    """Raise UnicodeDecodeError unless the whole file is UTF-8."""
    for _ in codecs.iterdecode(file.chunks(), "utf-8"):
        pass


def _transcoded(file: File, encoding: str) -> File:
    return File.of_chunks(file.where, _utf8_chunks(file, encoding))


def _utf8_chunks(file: File, encoding: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in codecs.iterdecode(file.chunks(), encoding):
            line += text.count("\n")
            yield text.encode()
    except UnicodeDecodeError as error:
        line += error.object[: error.start].count(b"\n")
        raise InputError(
            f"{file.where}, line {line}: the byte 0x{error.object[error.start]:02X} is not {encoding} text. "
            "Name the file's encoding with --encoding, or save it as UTF-8."
        ) from error
    except UnicodeError as error:
        raise InputError(f"{file.where} is not {encoding} text ({error}). Give another --encoding.") from error


def _detect(file: File) -> str:
    """Windows-1252, if the file's words bear that out. No other encoding is taken without being named."""
    import chardet

    words = _non_ascii_words(file)
    if any(map(_is_utf8, words)):
        raise _mixed(file, words)
    telling = [word for word in words if _tells_language(word)]
    if telling:
        sample = b" " + b" ".join(map(_without_capitals, telling)) + b" "
        guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CANDIDATES)
        scores = {guess["encoding"].lower(): guess["confidence"] for guess in guesses if guess["encoding"]}
        if not _is_western(sample, scores):
            raise _in_doubt(file, telling, list(scores))
    example = b" ".join((telling or words)[:3]).decode(_WESTERN, "replace")[:60]
    logger.info("%s is read as Windows-1252, as in %r. If that is wrong, give --encoding.", file.where, example)
    return _WESTERN


def _non_ascii_words(file: File) -> list[bytes]:
    """From the whole file, each once. The ids and dates around them would drown them out."""
    words: dict[bytes, None] = {}
    with file.open() as stream:
        for line in itertools.filterfalse(bytes.isascii, stream):
            words.update(dict.fromkeys(itertools.filterfalse(bytes.isascii, _WORD.findall(line))))
            if len(words) >= _SAMPLE_WORDS:
                break
    return list(words)


def _is_utf8(word: bytes) -> bool:
    return "\ufffd" not in word.decode(errors="replace")


def _tells_language(word: bytes) -> bool:
    bare = word.decode(_WESTERN, "replace").strip(_SIGNS)
    is_lone_sign = len(bare) == 1 and not bare.isalpha()
    return not bare.isascii() and not is_lone_sign


def _without_capitals(word: bytes) -> bytes:
    """The detector knows little of words in capitals."""
    if word.isupper():
        return word.decode(_WESTERN, "surrogateescape").lower().encode(_WESTERN, "surrogateescape")
    return word


def _is_western(sample: bytes, scores: dict[str, float]) -> bool:
    text = sample.decode(_WESTERN, "replace")
    agreeing = [name for name in scores if sample.decode(name, "replace") == text]
    score = max((scores[name] for name in agreeing), default=0)
    rival_score = max((scores[name] for name in scores if name not in agreeing), default=0)
    return score * _WESTERN_ODDS > rival_score and not _DOUBTFUL_LETTERS.search(text)


def _mixed(file: File, words: list[bytes]) -> InputError:
    odd_word = next(itertools.filterfalse(_is_utf8, words), None)
    example = f", such as {odd_word.decode(errors='backslashreplace')[:40]}" if odd_word else ""
    return InputError(
        f"{file.where} is not UTF-8 text throughout: only some of its words are, and others are not{example}. "
        "Export it again as UTF-8, or name its encoding with --encoding."
    )


def _in_doubt(file: File, words: list[bytes], likeliest: list[str]) -> InputError:
    example = b" ".join(words[:4])[:60]
    readings: dict[str, str] = {}
    for name in [*likeliest[:2], _WESTERN]:
        readings.setdefault(example.decode(name, "replace"), name)
    choices = ", ".join(f"--encoding {name} reads {text!r}" for text, name in readings.items())
    return InputError(f"{file.where} is not UTF-8, and its encoding is in doubt. Name it: {choices}.")
