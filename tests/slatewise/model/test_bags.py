import pytest
import torch
from torch.nn.functional import embedding
from torch.testing import assert_close

from slatewise.model.bags import bag_sums


@pytest.mark.parametrize(("rows", "slots"), [(9, 4), (3, 0), (0, 2)])
def test_sums_and_their_gradients_equal_plain_embeddings(rows, slots):
    table, weights = torch.randn(5, 3, requires_grad=True), torch.randn(rows, 3)
    tokens = (torch.arange(rows * slots) ** 2 % 7 % 5).view(rows, slots).int()
    plain = (embedding(tokens, table) * (tokens > 0)[..., None]).sum(1)
    assert_close(
        *((one, *torch.autograd.grad(one, table, weights)) for one in (bag_sums(table, tokens), plain))
    )
