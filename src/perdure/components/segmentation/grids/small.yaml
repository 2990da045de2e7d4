# The paper's switches on two small backbones, briefly trained: 12 cells, for two CPU cores.
# Everything else is as in the workspace, which should have the preset `small` or `tabletop`.
set:
  train.steps: 300
grid:
  backbone:
    unet:
      model.backbone: {name: unet, stem_channels: 16, stem_kernel: 3,
                       channels: [32, 64, 96, 64, 32, 32], blocks: [1, 1, 1, 1, 1, 1]}
    ptv3:
      model.backbone: {name: ptv3, encoder_depths: [1, 1, 1, 1], encoder_channels: [16, 32, 64, 96],
                       encoder_heads: [1, 2, 2, 3], decoder_depths: [1, 1, 1],
                       decoder_channels: [16, 32, 64], decoder_heads: [1, 2, 2], patch_size: 64,
                       mlp_ratio: 2, drop_path: 0}
  model.contrastive: [false, true]
  model.st_serialization: [false, true]
  model.st_masking: [false, true]
seeds: [0, 1]
