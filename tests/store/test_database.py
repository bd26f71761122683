"""Opening, migrating and sharing the database of an index."""

import os
import sqlite3
from contextlib import closing

import pytest

from fastad import DatabaseError
from fastad.store import schema
from fastad.store.database import open_index, write_transaction
from fastad.utils.files import DATABASE_NAME, ProtectedFileError, atomic_write


def insert_camera(connection, name):
    connection.execute(
        "INSERT INTO cameras (public_id, name, width, height) VALUES (?1, ?1, 4, 3)", (name,)
    )


def list_cameras(connection):
    return [name for (name,) in connection.execute("SELECT name FROM cameras ORDER BY id")]


@pytest.fixture
def directory(tmp_path):
    """An index with the camera "yard", at a path that needs escaping in a URI."""
    directory = tmp_path / os.fsdecode(b"a?mode=memory#%41 \xff")
    with open_index(directory, "create") as connection:
        insert_camera(connection, "yard")
    return directory


def test_reader_keeps_its_snapshot_during_a_write(directory):
    with open_index(directory, "write") as writer, open_index(directory) as reader:
        with write_transaction(writer):
            insert_camera(writer, "door")
            assert list_cameras(reader) == ["yard"]
        assert list_cameras(reader) == ["yard"]
        with open_index(directory) as later_reader:
            assert list_cameras(later_reader) == ["yard", "door"]


def test_interrupted_transaction_is_rolled_back(directory):
    def write_and_interrupt(connection):
        with write_transaction(connection):
            with write_transaction(connection):
                insert_camera(connection, "door")
            raise KeyboardInterrupt

    with open_index(directory, "write") as connection:
        with pytest.raises(KeyboardInterrupt):
            write_and_interrupt(connection)
        assert list_cameras(connection) == ["yard"]


@pytest.mark.parametrize("mode", ["read", "write", "create"])
def test_earlier_version_is_migrated_once(directory, monkeypatch, mode):
    migrations = [*schema.MIGRATIONS, "UPDATE cameras SET name = name || '2';"]
    monkeypatch.setattr(schema, "MIGRATIONS", migrations)
    for _ in range(2):
        with open_index(directory, mode) as connection:
            assert list_cameras(connection) == ["yard2"]
    monkeypatch.undo()
    with pytest.raises(DatabaseError, match="upgrade fastad"), open_index(directory, mode):
        pass


def test_failed_migration_changes_nothing(directory, monkeypatch):
    migrations = [*schema.MIGRATIONS, "DELETE FROM cameras; DROP TABLE missing;"]
    monkeypatch.setattr(schema, "MIGRATIONS", migrations)
    with pytest.raises(DatabaseError, match="no such table"), open_index(directory):
        pass
    monkeypatch.undo()
    with open_index(directory) as connection:
        assert list_cameras(connection) == ["yard"]


def test_reading_a_missing_index_creates_nothing(tmp_path):
    with pytest.raises(DatabaseError, match="has no index"), open_index(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_database", [False, True])
def test_foreign_file_is_rejected_and_unchanged(tmp_path, is_database):
    path = tmp_path / DATABASE_NAME
    if is_database:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE notes (text)")
    else:
        path.write_text("notes" * 100)
    data = path.read_bytes()
    with pytest.raises(DatabaseError, match="is not a"), open_index(tmp_path, "create"):
        pass
    assert path.read_bytes() == data


def test_read_only_index_is_read_without_new_files(directory, monkeypatch):
    monkeypatch.setattr(
        os, "access", lambda path, mode: mode != os.W_OK
    )  # root ignores permissions
    with open_index(directory) as connection:
        assert list_cameras(connection) == ["yard"]
        assert os.listdir(directory) == [DATABASE_NAME]


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_output_cannot_overwrite_an_index(directory, suffix):
    with pytest.raises(ProtectedFileError), atomic_write(directory / f"{DATABASE_NAME}{suffix}"):
        pass


@pytest.mark.parametrize("name", ["view-1-0a1b2c3d.model", "views.safetensors"])
def test_output_cannot_overwrite_the_models_of_an_index(directory, name):
    for subdirectory_name in ("models", "6aaa96d52849ab9490af371b"):
        (path := directory / subdirectory_name / name).parent.mkdir()
        with atomic_write(path) as file:
            file.write(b"model")
    with atomic_write(directory / "models" / name):
        pass
    (link_path := directory / "report.html").symlink_to(path)
    for output_path in (path, link_path):
        with pytest.raises(ProtectedFileError), atomic_write(output_path):
            pass
    assert path.read_bytes() == b"model"
