# Objects of 5 to 30 cm and a few dozen labelled scans, on two CPU cores.
prepare: {spacing: 0.007, neighbours: 12, use_faces: false, use_segments: false,
          threshold: 0.1, min_points: 12,
          color_weight: 0.2, max_extent: 0.09}
model:
  voxel_size: 0.01
  backbone: {stem_channels: 16, stem_kernel: 3, channels: [32, 64, 96, 64, 32, 32],
             blocks: [1, 1, 1, 1, 1, 1], norm_momentum: 0.02}
  decoder: {width: 96, heads: 4, feedforward: 192, queries: 32, levels: [3, 2], keys: [200, 600],
            rounds: 1}
  contrastive: true
  geometry: true
  anchored: true
  linked: true
augment:
  tilt: 3
  elastic_probability: 0
  brightness: 0.05
  color_shift: 0.02
  relight: 0.25
  recolor: 0.7
  drop_color: 0.1
  drop_background: 0.7
  synthesis: {probability: 0.85, objects: 7, stretch: 0.3}
train: {steps: 8000, lr: 0.003, warmup: 0.1, weight_decay: 0.05, clip: 10, batch_size: 2,
        accumulate: 1, stages: [2, 2, 2, 3], voxel_budget: 40000}
