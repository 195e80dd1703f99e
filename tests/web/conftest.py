import pytest

from tests.web.serving import held, workers


@pytest.fixture
async def client(tmp_path):
    async with held(tmp_path) as found:
        yield found


@pytest.fixture(autouse=True)
def no_worker_is_left(private_home):
    yield
    for worker in workers():
        worker.kill()
