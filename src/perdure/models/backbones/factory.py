"""The one place where a backbone's settings become a module. Only the chosen one is imported."""

from perdure.models.backbones.config import BackboneConfig, UNetConfig
from perdure.models.backbones.interface import Backbone


def build_backbone(config: BackboneConfig, inputs: int) -> Backbone:
    match config:
        case UNetConfig():
            from perdure.models.backbones.unet import UNet

            return UNet(config, inputs)
