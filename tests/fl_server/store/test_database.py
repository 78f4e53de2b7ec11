import threading

import pytest

from fl_core.base.errors import StorageError
from fl_server.store.database import FILE_NAME, close_database, open_database, writing


def test_a_late_thread_cannot_open_a_closed_database_again(tmp_path):
    database = open_database(tmp_path)
    close_database(database)
    (tmp_path / FILE_NAME).unlink()

    with pytest.raises(StorageError, match="is closed"), writing(database):
        pass
    with pytest.raises(StorageError, match="is closed"):
        database.connect()
    assert [path.name for path in tmp_path.iterdir()] == ["state.created"]


def test_closing_waits_for_the_write_that_is_under_way(tmp_path):
    database = open_database(tmp_path)
    closing = threading.Thread(target=close_database, args=[database])
    with writing(database) as connection:
        connection.exec_driver_sql("CREATE TABLE late (x)")
        closing.start()
        closing.join(0.1)
        assert closing.is_alive()
    closing.join()

    with open_database(tmp_path).connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM late").scalar() == 0
