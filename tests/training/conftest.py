import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """These models are too small for a second thread to pay."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
