# As `small`, with a Point Transformer V3 that trains from scratch.
prepare: {spacing: 0.05, neighbours: 12, use_faces: false, use_segments: false,
          threshold: 0.2, min_points: 10,
          color_weight: 0.6, max_extent: 0.9}
model:
  voxel_size: 0.08
  backbone: {name: ptv3, encoder_depths: [1, 1, 1, 1], encoder_channels: [16, 32, 64, 96],
             encoder_heads: [1, 2, 2, 3], decoder_depths: [1, 1, 1], decoder_channels: [16, 32, 64],
             decoder_heads: [1, 2, 2], patch_size: 64, mlp_ratio: 2, drop_path: 0}
  st_serialization: true
  decoder: {width: 96, heads: 4, feedforward: 192, queries: 40, levels: [3, 2], keys: [200, 600],
            rounds: 1}
  contrastive: true
  geometry: true
  anchored: true
  linked: true
augment:
  tilt: 2
  elastic_probability: 0
  brightness: 0.05
  color_shift: 0.02
  relight: 0.1
  recolor: 0.8
  drop_color: 0.1
  drop_background: 0.6
  keep_background: 0.3
train: {steps: 1600, lr: 0.003, warmup: 0.1, weight_decay: 0.05, clip: 10, batch_size: 1,
        accumulate: 1, voxel_budget: 40000}
