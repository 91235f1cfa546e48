import pytest

from tests.supervisor.fleet.rig import Rig


@pytest.fixture
def rig(model):
    rig = Rig(f"http://127.0.0.1:{model.server_port}")
    try:
        yield rig.start_server()
    finally:
        rig.close()
