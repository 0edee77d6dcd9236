"""Each module against a plain loop over its equation."""

import pytest
import torch
from torch.testing import assert_close

from slatewise.model.dcin import FCFM, IMM, OFFSETS, PCAM, POSITIONS, position_bucket
from slatewise.model.tower import ONEDNN, Tower

D = 4


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_pcam_with_padding_and_a_list_of_one():
    pcam = PCAM(D)
    torch.nn.init.normal_(pcam.offset)
    e_c, e_d = torch.randn(3, D), torch.randn(3, 4, D)
    p, q = torch.tensor([3, 1, 1]), torch.tensor([[1, 2, 4, 5], [2, 7, 0, 0], [0, 0, 0, 0]])
    x_c, v, weights = pcam(e_c, p, e_d, q)
    for i in range(3):
        x = torch.cat([e_c[i], pcam.position[p[i]]])
        context = [j for j in range(4) if q[i, j]]
        exps = {
            j: torch.exp(
                (pcam.query.weight @ x) @ (pcam.key.weight @ torch.cat([e_d[i, j], pcam.position[q[i, j]]]))
                + pcam.offset[p[i] - q[i, j] + OFFSETS]
            )
            for j in context
        }
        terms = (exps[j] / sum(exps.values()) * (pcam.value.weight @ e_d[i, j]) for j in context)
        shares = [float((exps[j] / sum(exps.values())).detach()) if j in exps else 0 for j in range(4)]
        assert weights[i].tolist() == pytest.approx(shares, abs=1e-6)
        assert_close(x_c[i], x)
        assert_close(v[i], sum(terms, torch.zeros(2 * D)))


def test_fcfm():
    fcfm, x_c, v = FCFM(D, 16), torch.randn(3, 2 * D), torch.randn(3, 2 * D)
    for i, found in enumerate(fcfm(x_c, v)):
        f = torch.cat([x_c[i], v[i], x_c[i] - v[i], x_c[i] * v[i]])
        for layer, width in (fcfm.mlp[0], 64), (fcfm.mlp[2], 16):
            f = (layer.weight @ f + layer.bias).clamp(min=0)
            assert len(f) == width
        assert_close(found, f)


def test_imm_with_padding_and_no_history():
    e_t, interests, lengths = torch.randn(3, 2, D), torch.randn(3, 5, D), [5, 2, 0]
    matched, _ = IMM()(e_t, interests, torch.arange(5) < torch.tensor(lengths)[:, None])
    for line, length in enumerate(lengths):
        for target in range(2):
            exps = [torch.exp(e_t[line, target] @ interests[line, i]) for i in range(length)]
            terms = (exps[i] / sum(exps) * interests[line, i] for i in range(length))
            assert_close(matched[line, target], sum(terms, torch.zeros(D)))


def test_position_buckets_rise_and_stay_in_the_table():
    buckets = position_bucket(torch.tensor([*range(2000), 10**9]))
    assert buckets[:33].tolist() == list(range(33))
    assert (buckets.diff() >= 0).all()
    assert buckets[-1] == POSITIONS - 1


@pytest.mark.parametrize(
    ("precision", "tolerance", "onednn"),
    [(torch.float32, 1e-5, False), (torch.float32, 1e-5, True), (torch.bfloat16, 0.03, ONEDNN)],
)
def test_the_tower_and_its_gradients_equal_plain_layers(precision, tolerance, onednn, monkeypatch):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of PyTorch has no oneDNN")
    monkeypatch.setattr("slatewise.model.tower.ONEDNN", onednn)
    tower, inputs, given = Tower(7, [12, 5], 3), torch.randn(13, 3, requires_grad=True), torch.randn(13, 4)
    tower.precision = precision
    spread = torch.tensor([0.5, 1, 2, 3])
    plain = torch.cat([inputs, given / spread], 1)
    for layer in tower.layers:
        plain = layer(plain).relu()
    results = [
        (logits, *torch.autograd.grad(logits.square().sum(), [inputs, *tower.parameters()]))
        for logits in (tower(inputs, given, spread), plain @ tower.output)
    ]
    assert_close(*results, atol=tolerance, rtol=tolerance)
