"""Reads and writes files, only inside the folders that the node names. All of it blocks.

A name is resolved and checked, then opened one part at a time without following links. A link
that appears between the check and the opening therefore leads nowhere.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pgtick.steps.context import Host, StepError


def locate(host: Host, name: str) -> tuple[Path, Path]:
    """Give the folder that holds a name, and the name's real path."""
    if not host.folders:
        raise StepError("this node has no folders for files: list them in its setting `folders`")
    folders = [Path(os.path.realpath(folder)) for folder in host.folders]
    path = Path(os.path.realpath(folders[0] / name))
    # Outermost first: the way to a folder inside another could be swapped for a link.
    for folder in sorted(folders):
        if path.is_relative_to(folder):
            return folder, path
    listed = ", ".join(map(str, host.folders))
    raise StepError(f'"{name}" is outside this node\'s folders ({listed})')


@contextmanager
def reading(host: Host, name: str) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        with _explained("read", name), _parent(host, name, create=False) as (parent, leaf):
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(leaf, flags, dir_fd=parent)
            stack.callback(os.close, descriptor)
            _require_regular(os.fstat(descriptor), name)
        yield stack.enter_context(os.fdopen(descriptor, "rb", closefd=False))


@contextmanager
def writing(host: Host, name: str) -> Iterator[BinaryIO]:
    """Write a file that takes its name, whole and synced, only if the block succeeds."""
    with _explained("write", name), _parent(host, name, create=True) as (parent, leaf):
        mode = None
        with suppress(FileNotFoundError):
            old = os.stat(leaf, dir_fd=parent, follow_symlinks=False)
            _require_regular(old, name)
            mode = old.st_mode & 0o777  # A private file stays private when it is replaced.
        draft = f".pgtick-{secrets.token_hex(8)}.part"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o666 if mode is None else mode, dir_fd=parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                if mode is not None:
                    os.fchmod(descriptor, mode)
                yield file
                file.flush()
                os.fsync(descriptor)
            os.rename(draft, leaf, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=parent)
            raise
        os.fsync(parent)


@contextmanager
def _parent(host: Host, name: str, *, create: bool) -> Iterator[tuple[int, str]]:
    """Open the directory that holds a file, and give it with the file's own name."""
    folder, path = locate(host, name)
    if path == folder or name.endswith("/"):
        raise StepError(f'"{name}" is a folder, not a file')
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as stack:
        directory = os.open(folder, flags)
        stack.callback(os.close, directory)
        for part in path.parent.relative_to(folder).parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=directory)
            directory = os.open(part, flags, dir_fd=directory)
            stack.callback(os.close, directory)
        yield directory, path.name


def _require_regular(status: os.stat_result, name: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise StepError(f'"{name}" is not a regular file')


@contextmanager
def _explained(action: str, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepError(f'cannot {action} "{name}": {error.strerror}') from None
