import pytest
import torch

from perdure.models.sparse import spconv as engine
from perdure.models.sparse.engine import ENGINES, builtin
from tests.models.test_sparse import SIDE, needs_gpu, random_grid

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def spconv():
    """On one thread, since spconv's CPU build has a race on more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield pytest.importorskip("spconv.pytorch")
    torch.set_num_threads(threads)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_engines_agree_on_the_same_weights(spconv, device):
    grid = random_grid(0)
    for pairs in (*map(grid.neighbours, (1, 3, 5)), grid.down, grid.down.transposed):
        features = torch.randn(pairs.source_count, 16, device=device)
        weight = torch.randn(pairs.tap_count, 16, 32, device=device)
        results = (run(features, weight, pairs) for run in (engine.convolve, builtin))
        torch.testing.assert_close(*results, atol=1e-3, rtol=0)


def test_neighbour_maps_agree_with_spconvs_own(spconv):
    grid, layer = random_grid(1), spconv.SubMConv3d(8, 16, 3, bias=False).eval()
    features = torch.randn(len(grid), 8)
    indices = torch.column_stack([torch.tensor(grid.items), torch.tensor(grid.cells - 256)]).int()
    expected = layer(spconv.SparseConvTensor(features, indices, [SIDE] * 3, 2)).features
    weight = layer.weight.flatten(1, 3).permute(1, 2, 0)
    torch.testing.assert_close(builtin(features, weight, grid.neighbours(3)), expected)


def test_spconv_is_never_chosen_on_a_cpu(monkeypatch):
    monkeypatch.setattr(engine, "convolve", lambda *_: pytest.fail("spconv ran on the CPU"))
    grid, weight = random_grid(0), torch.randn(27, 4, 4, requires_grad=True)
    ENGINES["spconv"](torch.ones(len(grid), 4), weight, grid.neighbours(3)).sum().backward()
    assert weight.grad[13].eq(len(grid)).all()
