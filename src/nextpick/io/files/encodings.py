"""Text in any encoding to UTF-8. A doubt is a question, since a wrong guess would change ids and names unnoticed."""

import codecs
import itertools
import re
from collections.abc import Iterator

from nextpick.errors import InputError
from nextpick.io.files.file import File
from nextpick.questions import OpenQuestions, Question
from nextpick.runtime.progress import logger

_BYTE_ORDER_MARKS = {
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # before UTF-16, whose mark it starts with
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_WESTERN = "windows-1252"
# What Windows, Excel for Mac and DOS tills write.
_CANDIDATES = "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp932 gb18030 big5 cp949 mac_roman cp850"
# Western text is the commonest by far, so another reading must score this many times higher to raise a doubt.
_WESTERN_ODDS = 1.8
# The detector cannot tell these Icelandic letters from the Turkish ones that have the same bytes.
_DOUBTFUL_LETTERS = re.compile("[ðþýÐÞÝ\ufffd]")
# A lone sign, or a plain word between signs, tells nothing of the language.
_SIGNS = "[€\u2018\u2019“”„•\u2013—…™®©°§«»µ±\u00d7²\u00a0]*"
_NO_LANGUAGE = re.compile(rf"{_SIGNS}([A-Za-z]*|[\W\d¼½¾¹³]){_SIGNS}")
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
_SAMPLE_WORDS = 5_000


def check_encoding_name(name: str | None) -> None:
    """Refuse a `name` that is not that of a text encoding."""
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding {name!r} is not a known encoding. Usual ones are windows-1252, windows-1250, windows-1251, "
            "cp932 (Shift-JIS), gb18030 and utf-16."
        ) from error


def as_utf8(file: File, encoding: str | None) -> File:
    """The text `file` itself if it is UTF-8, or else a copy that is. `encoding` counts only where it is not Unicode."""
    head = file.read(1000)
    has_zeros = head.count(0) > len(head) / 10  # UTF-16 without a mark would pass for UTF-8
    if not has_zeros and _is_utf8(file):
        return file
    encoding = next((name for name, marks in _BYTE_ORDER_MARKS.items() if head.startswith(marks)), encoding)
    if has_zeros and not encoding:
        raise _question(file, head[:40], ["utf-16-le", "utf-16-be"])
    return File.of_chunks(file.where, _utf8_chunks(file, encoding or _detect(file)))


def _is_utf8(file: File) -> bool:
    try:
        for _ in codecs.iterdecode(file.chunks(), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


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
    not_utf8 = [word for word in words if "\ufffd" in word.decode(errors="replace")]
    if not_utf8 != words:
        raise InputError(
            f"{file.where} is not UTF-8 text throughout: only some of its words are, and others are not, such as "
            f"{b' '.join(not_utf8[:3])[:40]!r}. Export it again as UTF-8, or name its encoding with --encoding."
        )
    telling = [word for word in words if not _NO_LANGUAGE.fullmatch(word.decode(_WESTERN, "surrogateescape"))]
    example = b" ".join((telling or words)[:4])[:60]
    if telling:
        sample = b" %s " % b" ".join(map(_without_capitals, telling))
        western = sample.decode(_WESTERN, "replace")
        guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CANDIDATES.split())
        scores = {guess["encoding"].lower(): guess["confidence"] for guess in guesses if guess["encoding"]}
        odds = {name: _WESTERN_ODDS for name in scores if sample.decode(name, "replace") == western}
        best = max(scores, key=lambda name: scores[name] * odds.get(name, 1), default=None)
        if best not in odds or _DOUBTFUL_LETTERS.search(western):
            raise _question(file, example, [*list(scores)[:3], _WESTERN])
    shown = example.decode(_WESTERN, "replace")
    logger.info("%s is read as Windows-1252, as in %r. If that is wrong, give --encoding.", file.where, shown)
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


def _without_capitals(word: bytes) -> bytes:
    """The detector knows little of words in capitals."""
    if word.isupper():
        return word.decode(_WESTERN, "surrogateescape").lower().encode(_WESTERN, "surrogateescape")
    return word


def _question(file: File, example: bytes, encodings: list[str]) -> OpenQuestions:
    readings = {name: example.decode(name, "replace") for name in encodings}
    choices = ", ".join(f"{name} reads {text!r}" for name, text in readings.items())
    text = f"{file.where} is not UTF-8. Which is its encoding? {choices}."
    return OpenQuestions([Question(text, [{"encoding": name} for name in readings])])
