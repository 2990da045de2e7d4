import numpy as np
import pytest
import torch
import torch.nn.functional as F

from perdure.core.voxels import ITEM_SHIFT, voxel_keys
from perdure.models.backbones.config import UNetConfig
from perdure.models.backbones.factory import build_backbone
from perdure.models.sparse.engine import builtin
from perdure.models.sparse.grid import Grid
from tests.models.reference import plain_torch

SIDE = 10
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def random_grid(seed, items=2, share=0.3, side=SIDE):
    cells = np.argwhere(np.random.default_rng(seed).random((items, side, side, side)) < share)
    return Grid(voxel_keys(cells[:, 1:] + 0.5, 1.0, np.zeros(3)) | cells[:, 0] << ITEM_SHIFT)


def index(grid, level):
    return grid.items, slice(None), *(grid.cells - (256 >> level)).T


def dense(features, grid, level):
    volume = features.new_zeros(2, features.shape[1], *[SIDE >> level] * 3)
    volume[index(grid, level)] = features
    return volume


@pytest.mark.parametrize("kind", [1, 3, 5, "down", "up"])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (16, 32), (37, 48), (64, 96)])
@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.float32),
        ("cpu", torch.float64),
        pytest.param("cuda", torch.float32, marks=needs_gpu),
    ],
)
def test_values_and_gradients_equal_dense_convolution(kind, inputs, outputs, device, dtype):
    torch.manual_seed(0)
    grid = random_grid(inputs)
    size = kind if isinstance(kind, int) else 2
    source = grid.coarser if kind == "up" else grid
    features = torch.randn(len(source), inputs, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(size**3, inputs, outputs, dtype=torch.float64, requires_grad=True)
    kernel = weight.view(size, size, size, inputs, outputs).permute(4, 3, 0, 1, 2)
    if kind == "down":
        pairs = grid.down
        expected = F.conv3d(dense(features, grid, 0), kernel, stride=2)[index(grid.coarser, 1)]
    elif kind == "up":
        pairs = grid.down.transposed
        volume = F.conv_transpose3d(dense(features, source, 1), kernel.transpose(0, 1), stride=2)
        expected = volume[index(grid, 0)]
    else:
        pairs = grid.neighbours(size)
        expected = F.conv3d(dense(features, grid, 0), kernel, padding=size // 2)[index(grid, 0)]
    actual = builtin(features.to(device, dtype), weight.to(device, dtype), pairs).cpu().double()
    probe = torch.randn_like(expected)
    results = [
        (value, *torch.autograd.grad(value, (features, weight), probe))
        for value in (actual, expected)
    ]
    tolerance = 1e-3 if dtype == torch.float32 else 1e-10
    torch.testing.assert_close(*results, atol=tolerance, rtol=0)


def test_tiles_and_threads_do_not_change_a_bit():
    grid, threads = random_grid(0, side=32), torch.get_num_threads()
    features = torch.randn(len(grid), 32, requires_grad=True)
    weight = torch.randn(27, 32, 64, requires_grad=True)
    results = []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            value = builtin(features, weight, grid.neighbours(3))
            assert torch.get_num_threads() == count
            results.append((value, *torch.autograd.grad(value, (features, weight), value.detach())))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, atol=0, rtol=0)
    exact = builtin(features.double(), weight.double(), grid.neighbours(3))
    torch.testing.assert_close(results[0][0].double(), exact, atol=1e-3, rtol=0)


def test_a_single_voxel():
    grid, weight = Grid(random_grid(0).keys[:1]), torch.randn(27, 4, 4)
    result = builtin(torch.ones(1, 4), weight, grid.neighbours(3))
    torch.testing.assert_close(result[0], weight[13].sum(0))


def test_a_map_that_does_not_fit_is_refused_before_the_kernel():
    grid = random_grid(0)
    with pytest.raises(ValueError, match="fit"):
        builtin(torch.ones(3, 4), torch.ones(27, 4, 4), grid.neighbours(3))
    with pytest.raises(ValueError, match="taps"):
        builtin(torch.ones(len(grid), 4), torch.ones(125, 4, 4), grid.neighbours(3))


def test_the_default_backbone_is_res16unet34c():
    backbone = build_backbone(UNetConfig(), 3)
    assert backbone.widths == [96, 96, 128, 256, 256]
    assert sum(p.numel() for p in backbone.parameters()) == pytest.approx(37.85e6, rel=1e-3)


@pytest.mark.parametrize("channels", [(16, 32, 32, 16), (20, 37, 24, 9)])
def test_inference_with_folded_normalisation_equals_plain_torch(channels):
    torch.manual_seed(0)
    net = build_backbone(UNetConfig(channels=channels, blocks=(2, 1, 1, 2), norm_momentum=0.5), 3)
    grid = random_grid(0, side=24)
    given = torch.randn(len(grid), 3), grid, np.zeros(2, int)
    for parameter in net.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    net(*given)
    with plain_torch():
        expected = net.eval()(*given)
    with torch.no_grad():
        torch.testing.assert_close(net(*given), expected, atol=1e-4, rtol=1e-4)
