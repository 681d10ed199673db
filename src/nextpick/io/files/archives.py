"""The tables in a zip archive, which is read like a folder."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from nextpick.errors import InputError
from nextpick.io.files.compression import extension
from nextpick.io.files.file import CHUNK_BYTES, File
from nextpick.io.files.formats import ARCHIVE, KINDS, choose_tables, is_hidden
from nextpick.io.files.lakes import check_no_tables
from nextpick.runtime.limits import too_large_unpacked, unpacked_limit

_ENCRYPTED = 0x1  # among a member's flags


def archived_files(path: Path) -> Iterator[tuple[File, PurePosixPath]]:
    """Each table with its path inside the archive, unpacked one at a time."""
    with zipfile.ZipFile(path) as archive:
        members = {_name(member): member for member in archive.infolist() if not member.is_dir()}
        check_no_tables(str(path), members)
        names = choose_tables([name for name in sorted(members) if not is_hidden(name)], path)
        if not names:
            raise InputError(f"The archive {path} holds no tables. nextpick reads {KINDS}.")
        size = sum(members[name].file_size for name in names)
        if size > unpacked_limit():
            raise too_large_unpacked(path, size)
        for name in names:
            member = members[name]
            if extension(name) == ARCHIVE:
                raise InputError(f"{path} holds another archive, {name}. Unpack the outer one first.")
            if member.flag_bits & _ENCRYPTED:
                raise InputError(f"{path} is protected by a password. Unpack it first.")
            with archive.open(member) as stream:
                # zipfile gives no more than the size that was checked, even if the archive lies.
                file = File.of_chunks(f"{path}/{name}", iter(partial(stream.read, CHUNK_BYTES), b""))
            yield file, name


def _name(member: zipfile.ZipInfo) -> PurePosixPath:
    # Older versions of PowerShell write backslashes.
    return PurePosixPath(member.filename.replace("\\", "/").lstrip("/"))
