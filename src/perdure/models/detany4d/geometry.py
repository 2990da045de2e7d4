"""The depth and camera module: depth, focal length and the camera's motion, from the frames."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.detany4d.attention import mlp
from perdure.models.detany4d.config import DetAny4DConfig, FramesConfig
from perdure.models.detany4d.encoders import convolution
from perdure.models.detany4d.records import Footage, Past

_MATCHED = 32
_USUAL_LOG_DEPTH = 1.0


@dataclass
class Geometry:
    embedding: Float[Tensor, "b*t d h w"]
    pixels: Float[Tensor, "b*t d/2 height/4 width/4"]
    log_depth: Float[Tensor, "b*t 1 height/4 width/4"]
    estimated: Float[Tensor, "b t 4"]
    intrinsics: Float[Tensor, "b t 4"]
    """The given ones if the clip is calibrated, and the estimated ones if not."""
    motion: Float[Tensor, "b t 4 4"]
    """The estimated pose of each camera in the one before."""
    world_from_camera: Float[Tensor, "b t 4 4"]
    """The given poses if the clip is posed, and the chained motions if not."""


def cell_centres(maps: Tensor, frames: FramesConfig) -> Float[Tensor, "h w 2"]:
    """In the pixels of the frame."""
    rows, columns = (
        (torch.arange(cells, device=maps.device) + 0.5) * size / cells
        for cells, size in zip(maps.shape[-2:], (frames.height, frames.width), strict=True)
    )
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)


class GeometryModule(nn.Module):
    def __init__(self, config: DetAny4DConfig, frames: FramesConfig) -> None:
        super().__init__()
        width, self.frames, self.config = config.width, frames, config
        self.focal, self.rays = mlp(width, width, 1), nn.Linear(5, width)
        self.embed, self.lift = convolution(width, width), nn.Conv2d(width, width // 2, 1)
        self.depth = nn.Linear(width // 2, 1)
        self.match, self.cells = nn.Linear(width, _MATCHED), mlp(10, width, width)
        self.move = mlp(width, width, 6)

    def forward(self, coarse: Tensor, fine: Tensor, footage: Footage, past: Past) -> Geometry:
        clips = footage.intrinsics.shape[:2]
        focal = self.frames.width * (0.3 * self.focal(coarse.mean((2, 3))).float() - 0.2).exp()
        estimated = torch.cat(
            [focal.view(*clips, 1).expand(-1, -1, 2), footage.intrinsics[..., 2:]], -1
        )
        intrinsics = torch.where(
            footage.calibrated[:, None, None], footage.intrinsics, estimated.detach()
        )
        lens = intrinsics.view(-1, 1, 1, 4)
        rays = (cell_centres(coarse, self.frames) - lens[..., 2:]) / lens[..., :2]
        zoom = (lens[..., :1] / self.frames.width).log()
        camera = torch.cat([rays, rays.square(), zoom.expand(*rays.shape[:3], 1)], -1)
        embedding = self.embed(coarse + self.rays(3 * camera).movedim(3, 1))
        pixels = F.relu(fine + F.interpolate(self.lift(embedding), fine.shape[2:], mode="bilinear"))
        log_depth = 0.5 * self.depth(pixels.movedim(1, 3)).float() * self.config.depth_camera
        log_depth = (log_depth + _USUAL_LOG_DEPTH).movedim(3, 1)
        nearness = (
            -F.adaptive_avg_pool2d(log_depth.detach(), (coarse.shape[2], coarse.shape[3]))
        ).exp()
        parts = (self.match(coarse.movedim(1, 3)), rays, nearness.movedim(1, 3))
        cells = torch.cat([part.float() for part in parts], -1).flatten(1, 2).unflatten(0, clips)
        with torch.autocast(coarse.device.type, enabled=False):
            motion = self._motion(cells, past)
            poses = [
                past.frames.get("pose", torch.eye(4, device=motion.device).expand(clips[0], 4, 4))
            ]
            for step in motion.unbind(1):
                poses.append(poses[-1] @ step)
        past.frames["pose"] = poses[-1]
        world = torch.where(
            footage.posed[:, None, None, None], footage.world_from_camera, torch.stack(poses[1:], 1)
        )
        return Geometry(embedding, pixels, log_depth, estimated, intrinsics, motion, world)

    def _motion(self, cells: Float[Tensor, "b t p c"], past: Past) -> Float[Tensor, "b t 4 4"]:
        """From where each cell is found again in the frame before. The first frame has none."""
        first = "cells" not in past.frames
        before = torch.cat([past.frames.get("cells", cells[:, :1]), cells[:, :-1]], 1)
        past.frames["cells"] = cells[:, -1:]
        twists = cells.new_zeros(*cells.shape[:2], 6)
        if self.config.pose_consistency and not (first and cells.shape[1] == 1):
            # The second term is minus a multiple of the squared distance, up to a constant.
            own, other = (
                torch.cat(
                    [3 * F.normalize(c[..., :_MATCHED], dim=-1), 4 * c[..., _MATCHED:-1], last], -1
                )
                for c, last in (
                    (cells, torch.ones_like(cells[..., :1])),
                    (before, -8 * before[..., _MATCHED:-1].square().sum(-1, keepdim=True)),
                )
            )
            values = F.pad(before[..., _MATCHED:], (0, _MATCHED))
            found = F.scaled_dot_product_attention(own, other, values, scale=1)[..., :3]
            place = cells[..., _MATCHED:]
            flow = 10 * (found - place)
            clues = [place, flow, flow[..., :2] * place[..., 2:], flow[..., :2] * place[..., :2]]
            twists = 0.1 * self.move(self.cells(torch.cat(clues, -1)).mean(2))
            twists = twists * (torch.arange(cells.shape[1], device=cells.device) >= first)[:, None]
        return _rigid(twists)


def _rigid(twists: Float[Tensor, "... 6"]) -> Float[Tensor, "... 4 4"]:
    """Three numbers of translation, and three of rotation by Cayley's transform."""
    x, y, z = (twists[..., 3:] / 2).unbind(-1)
    skew = torch.stack([0 * x, -z, y, z, 0 * x, -x, -y, x, 0 * x], -1).unflatten(-1, (3, 3))
    turn = 2 * (skew + skew @ skew) / (1 + x * x + y * y + z * z)[..., None, None]
    change = F.pad(torch.cat([turn, twists[..., :3, None]], -1), (0, 0, 0, 1))
    return torch.eye(4, device=twists.device) + change
