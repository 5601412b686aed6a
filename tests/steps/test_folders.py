import os

import pytest

from pgtick.steps import files
from pgtick.steps.context import Host, StepError


@pytest.fixture
def host(steps, tmp_path):
    """The folder `files`, with links to the file `files-private/data` beside it."""
    private = tmp_path / "files-private"
    private.mkdir()
    (private / "data").write_text("private")
    (steps.folder / "folder-link").symlink_to(private)
    (steps.folder / "file-link").symlink_to(private / "data")
    (steps.folder / "dangling").symlink_to(private / "new")
    yield steps.context.host
    assert [path.read_text() for path in private.iterdir()] == ["private"]


def read(host, name):
    with files.reading(host, name) as file:
        return file.read()


def write(host, name, data=b"new"):
    with files.writing(host, name) as file:
        file.write(data)


@pytest.mark.parametrize("access", [read, write])
@pytest.mark.parametrize(
    "name",
    [
        "../files-private/data",
        "missing/../../files-private/data",
        "{root}/files-private/data",
        "folder-link/data",
        "file-link",
        "dangling",
    ],
)
def test_no_way_out(host, tmp_path, access, name):
    with pytest.raises(StepError, match="outside this node's folders"):
        access(host, name.format(root=tmp_path))


@pytest.mark.parametrize("access", [read, write])
@pytest.mark.parametrize("name", ["folder-link/data", "file-link"])
def test_a_link_made_after_the_check_leads_nowhere(host, monkeypatch, access, name):
    monkeypatch.setattr(os.path, "realpath", os.path.abspath)
    with pytest.raises(StepError, match=r"cannot|not a regular file"):
        access(host, name)


def test_names_inside_the_folders(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    (tmp_path / "alias").symlink_to(second)
    host = Host(folders=(first, tmp_path / "alias"))
    write(host, "new/deep/a", b"1")
    write(host, str(tmp_path / "alias" / "b"), b"2")
    (first / "latest").symlink_to(second / "b")
    assert (first / "new/deep/a").read_bytes() == b"1"
    assert read(host, "latest") == b"2"


def test_no_folders_no_files():
    with pytest.raises(StepError, match="no folders"):
        read(Host(), "a")


@pytest.mark.parametrize("access", [read, write])
@pytest.mark.parametrize("name", ["pipe", "inner", ".", ""])
def test_only_regular_files(steps, access, name):
    os.mkfifo(steps.folder / "pipe")
    (steps.folder / "inner").mkdir()
    with pytest.raises(StepError, match=r"not a (regular )?file"):
        access(steps.context.host, name)


def test_replacing_keeps_the_old_file_until_the_end_and_then_its_mode(steps):
    path = steps.folder / "a"
    path.write_text("old")
    path.chmod(0o600)
    with files.writing(steps.context.host, "a") as file:
        file.write(b"new")
        file.flush()
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert steps.listing() == ["a"]
