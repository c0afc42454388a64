import pytest

from phenokin._utils.atomic_write import replace_path_atomically


def test_atomic_write_failure_leaves_only_old_file(tmp_path):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_path_atomically(target) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_atomic_write_replaces_whole_directory(tmp_path):
    for name in "old", "new":
        with replace_path_atomically(tmp_path / "site") as temporary_path:
            temporary_path.mkdir()
            (temporary_path / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["site", "new"]
