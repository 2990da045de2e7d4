"""The one place where a backbone's settings become a module. Only the chosen one is imported."""

from perdure.models.backbones.config import BackboneConfig, PTv3Config, UNetConfig
from perdure.models.backbones.interface import Backbone


def build_backbone(config: BackboneConfig, inputs: int, st_serialization: bool = False) -> Backbone:
    match config:
        case UNetConfig():
            from perdure.models.backbones.unet import UNet

            return UNet(config, inputs)
        case PTv3Config():
            from perdure.models.backbones.ptv3 import PointTransformer

            return PointTransformer(config, inputs, st_serialization)
