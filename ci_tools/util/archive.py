"""Unpacks zip and tar files that may be hostile."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from contextlib import suppress
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath

from ci_tools.util import cancel, limits
from ci_tools.util.errors import BadFileError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")


def unpack_zip(path: Path, folder: Path, most_bytes: int) -> None:
    """Write plain files inside `folder` only, and nothing at all if any member is unfit."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check(members, path, most_bytes)
            for member in members:
                cancel.check()
                target = folder / member.filename
                target.parent.mkdir(parents=True, exist_ok=True)
                # zipfile stops at the size that a member declares, so the total holds.
                with archive.open(member) as source, target.open("xb") as copy:
                    shutil.copyfileobj(source, copy, 1 << 20)
    except (FileExistsError, NotADirectoryError) as error:
        raise BadFileError(
            path, None, "two of its members have one path. Make it again."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise BadFileError(
            path, None, f"not a whole zip file ({error}). Fetch it again."
        ) from error


def unpack_tar(path: Path, folder: Path, most_bytes: int) -> None:
    """Unpack with modes and links, except links that lead outside, as a build tree's often do."""
    if not hasattr(tarfile, "data_filter"):
        raise BadFileError(path, None, "unpacking it needs Python 3.11.4 or later. Upgrade.")
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive, 1):
                cancel.check()
                most_bytes -= member.size
                if most_bytes < 0 or count > limits.ARCHIVE_MEMBERS:
                    raise BadFileError(path, None, "it unpacks to too much. Pack only the tools.")
                with suppress(tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError):
                    archive.extract(member, folder, filter="data")
    except (tarfile.TarError, zlib.error, lzma.LZMAError, BadGzipFile, EOFError, KeyError) as error:
        problem = f"not a whole tar file of plain files ({error}). Make it again."
        raise BadFileError(path, None, problem) from error


def _check(members: list[zipfile.ZipInfo], path: Path, most_bytes: int) -> None:
    if (
        len(members) > limits.ARCHIVE_MEMBERS
        or sum(member.file_size for member in members) > most_bytes
    ):
        most = f"{limits.ARCHIVE_MEMBERS:,} files and {most_bytes >> 20:,} MiB"
        raise BadFileError(path, None, f"it unpacks to over the limit of {most}. Split it.")
    for member in members:
        name = PurePosixPath(member.filename)
        escapes = name.is_absolute() or ".." in name.parts or "\\" in member.filename
        if escapes or not name.parts or stat.S_ISLNK(member.external_attr >> 16):
            problem = f"its member {member.filename!r} is a link or leads outside the folder"
            raise BadFileError(path, None, f"{problem}. Do not use this archive.")
