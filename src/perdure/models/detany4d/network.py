"""DetAny4D's network. It looks at frames, and then decodes the objects prompted in them."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.detany4d.attention import CausalBlock, mlp
from perdure.models.detany4d.config import DetAny4DConfig, FramesConfig
from perdure.models.detany4d.encoders import Aggregator, SmallEncoder
from perdure.models.detany4d.foundation import input_channels
from perdure.models.detany4d.fusion import Fusion
from perdure.models.detany4d.geometry import Geometry, GeometryModule, cell_centres
from perdure.models.detany4d.records import Footage, Kind, Past, Prompts
from perdure.models.detany4d.shapes import Shapes, cross

_SAMPLES = 5
"""Along each side of a prompt, where features are read."""
_POINT_SHARE = 0.2


@dataclass
class Sight:
    image: Float[Tensor, "b*t d h w"]
    geometry: Geometry
    objectness: Float[Tensor, "b t cells"]
    proposed: Float[Tensor, "b t cells 4"]
    proposed_classes: Float[Tensor, "b t cells classes"]
    posed: Tensor


@dataclass
class Decoded:
    single: Shapes
    """Before any fusion."""
    shapes: Shapes
    rectangles: Float[Tensor, "b t n 4"]
    presence: Float[Tensor, "b t n"]
    quality: Float[Tensor, "b t n"]
    """The logit of the 3D IoU that the model expects."""
    log_spread: Float[Tensor, "b t n"]
    """Of the log depth."""
    classes: Float[Tensor, "b t n classes"]
    masks: Float[Tensor, "b t n h w"]


class DetAny4D(nn.Module):
    seen_classes: Tensor

    def __init__(self, config: DetAny4DConfig, frames: FramesConfig, classes: int) -> None:
        super().__init__()
        self.config, self.frames, width = config, frames, config.width
        inputs = input_channels(frames)
        self.encoder = (
            SmallEncoder(width) if inputs == 3 else Aggregator(inputs, width, config.heads)
        )
        self.geometry = GeometryModule(config, frames)
        self.proposals = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.proposal_boxes, self.proposal_classes = nn.Linear(width, 5), nn.Linear(width, classes)
        self.place, self.kinds = mlp(10, width, width), nn.Embedding(len(Kind) + 2, width)
        self.crop = mlp((width // 2 + 1) * _SAMPLES**2 + width * 4, 2 * width, width)
        self.image_block = CausalBlock(config, "image", writes=True)
        self.geometry_block = CausalBlock(config, "geometry", writes=True)
        self.last_block = CausalBlock(config, "last", writes=False)
        # The geometry context starts silent, as in a ControlNet.
        self.control, self.image_control = nn.Linear(width, width), nn.Linear(width, width)
        self.norm, self.gravity = nn.LayerNorm(width), nn.Linear(width, 3)
        self.box, self.flags = mlp(width, 2 * width, 16), mlp(width, width, 3)
        self.classes, self.mask = nn.Linear(width, classes), nn.Linear(width, width // 2 + 2)
        for layer in (self.control, self.image_control, self.gravity, self.box[-1]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.fusion = Fusion(config) if config.fused and config.temporal else None
        self.register_buffer("seen_classes", torch.zeros(classes, dtype=torch.bool))

    def forward(self, footage: Footage, prompts: Prompts) -> tuple[Sight, Decoded]:
        past = Past(self.config.window)
        sight = self.look(footage, past)
        return sight, self.decode(sight, prompts, past)

    def look(self, footage: Footage, past: Past) -> Sight:
        inputs = footage.inputs.flatten(0, 1).float().contiguous(memory_format=torch.channels_last)
        coarse, fine = self.encoder(inputs)
        cells = self.proposals(coarse.flatten(2).mT.unflatten(0, footage.inputs.shape[:2]))
        boxes = self.proposal_boxes(cells).float()
        reach = self.frames.width / 8 * boxes[..., 1:].clamp(max=4).exp()
        centres = cell_centres(coarse, self.frames).flatten(0, 1)
        proposed = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)
        geometry = self.geometry(coarse, fine, footage, past)
        return Sight(
            coarse,
            geometry,
            boxes[..., 0] - 2,
            proposed,
            self.proposal_classes(cells),
            footage.posed,
        )

    def decode(self, sight: Sight, prompts: Prompts, past: Past) -> Decoded:
        clips, lens = prompts.given.shape[:2], sight.geometry.intrinsics[:, :, None]
        low, high = prompts.rectangles.chunk(2, -1)
        is_point = (prompts.kinds == Kind.POINT)[..., None]
        centres = (low + high) / 2
        sizes = torch.where(is_point, _POINT_SHARE * self.frames.width, (high - low).clamp(min=1))
        rays, angles = (centres - lens[..., 2:]) / lens[..., :2], sizes / lens[..., :2]
        crops, log_depth = self._read(sight, centres, sizes)
        # How near each side is to the edge tells whether the object is cut off there.
        margins = torch.cat([low, 2 * lens[..., 2:] - high], -1) / self.frames.width
        place = [3 * rays, 3 * angles, angles.log() + 1, (-30 * margins.clamp(min=0)).exp()]
        objects = self.crop(crops) + self.place(torch.cat(place, -1)) + self.kinds(prompts.kinds)
        camera = self.kinds(len(Kind) + sight.posed.long())[:, None, None].expand(*clips, 1, -1)
        tokens = torch.cat([camera, objects + camera], 2)
        given = past.extend("given", F.pad(prompts.given, (1, 0), value=True))

        image, context = (
            m.flatten(2).mT.unflatten(0, clips) for m in (sight.image, sight.geometry.embedding)
        )
        seen, image = self.image_block(tokens, image, given, past)
        control, context = self.geometry_block(tokens, context, given, past)
        joined = seen + self.control(control), image + self.image_control(context)
        tokens = self.norm(self.last_block(*joined, given, past)[0]).float()

        with torch.autocast(tokens.device.type, enabled=False):
            # The camera's slot goes along, so that every tensor of the past has the same slots.
            rays, log_depth = (F.pad(values, (0, 0, 1, 0)) for values in (rays, log_depth))
            aim, depth, log_sizes, stretch, turn, tilt, nudge = self.box(tokens).split(
                [2, 1, 2, 2, 2, 3, 4], -1
            )
            ray = F.pad(rays + 0.5 * aim * F.pad(angles, (0, 0, 1, 0)), (0, 1), value=1)
            down = tokens.new_tensor([0, 1, 0]) + self.gravity(tokens[:, :, :1]) / 2 + tilt / 10
            down = F.normalize(down, dim=-1)
            single = Shapes(
                ray * (log_depth + 0.5 * depth).clamp(-4, 6).exp(),
                down,
                F.normalize(cross(down, ray), dim=-1),
                0.5 * log_sizes,
                0.3 * torch.complex(*stretch.unbind(-1)),
                torch.complex(*turn.unbind(-1)),
            )
            poses = sight.geometry.world_from_camera.detach()
            fused = (
                single if self.fusion is None else self.fusion(tokens, single, poses, given, past)
            )
            tokens, nudge = (
                tokens[:, :, 1:],
                nudge[:, :, 1:] * (prompts.kinds != Kind.BOX)[..., None],
            )
            middle, half = (
                centres + sizes * nudge[..., :2] / 2,
                sizes * (nudge[..., 2:] / 2).exp() / 2,
            )
            rectangles = torch.cat([middle - half, middle + half], -1)
            presence, quality, log_spread = self.flags(tokens).unbind(-1)
            single, fused = (Shapes.unpack(shapes.pack()[:, :, 1:]) for shapes in (single, fused))
            masks = self._masks(sight, tokens, rectangles.detach(), log_depth[:, :, 1:])
            return Decoded(
                single,
                fused,
                rectangles,
                presence,
                quality,
                log_spread - 2,
                self.classes(tokens),
                masks,
            )

    def _read(self, sight: Sight, centres: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Features on a grid over each prompt, and the log depth about its middle."""

        def sample(maps: Tensor, count: int, span: float) -> Tensor:
            steps = torch.linspace(-span / 2, span / 2, count, device=maps.device)
            points = centres[..., None, :] + sizes[..., None, :] * torch.cartesian_prod(
                steps, steps
            )
            grid = (
                2
                * points.flatten(0, 1)
                / points.new_tensor([self.frames.width, self.frames.height])
                - 1
            )
            sampled = F.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)
            return sampled.movedim(1, 3).flatten(2).unflatten(0, centres.shape[:2])  # type: ignore[no-any-return]

        depths = sample(sight.geometry.log_depth, _SAMPLES, 0.8)
        middle = depths.mean(-1, keepdim=True)
        parts = [
            sample(sight.geometry.pixels, _SAMPLES, 0.9),
            sample(sight.image, 2, 0.5),
            3 * (depths - 1),
        ]
        return torch.cat(parts, -1), middle

    def _masks(self, sight: Sight, tokens: Tensor, rectangles: Tensor, log_depth: Tensor) -> Tensor:
        pixels, clips = sight.geometry.pixels.float(), tokens.shape[:2]
        query = self.mask(tokens)
        logits = query[..., 2:] @ pixels.flatten(2).unflatten(0, clips) / 4 + query[..., :1]
        behind = sight.geometry.log_depth.detach().view(*clips, 1, -1) - log_depth.detach()
        centres = cell_centres(pixels, self.frames).flatten(0, 1)
        inside = (
            (centres >= rectangles[..., None, :2]) & (centres <= rectangles[..., None, 2:])
        ).all(-1)
        logits = (logits + 4 * query[..., 1:2] * behind).masked_fill(~inside, -10)
        return logits.unflatten(-1, pixels.shape[2:])  # type: ignore[no-any-return]
