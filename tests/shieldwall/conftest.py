import pytest

from tests.shieldwall.commands import DIGITS_JOB


@pytest.fixture(scope="session")
def job_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("job") / "job.yaml"
    path.write_text(DIGITS_JOB)
    return path
