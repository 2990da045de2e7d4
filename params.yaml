# The settings of this workspace. `perdure retrain key=value` overrides one for a run.
format: 1
task: segmentation
data: {source: data, extra: null}
services: {storage: null, s3_endpoint: null, mlflow: null, prefect: null, ray: null, model_name: null}
run:
  checkpoint_seconds: 30.0
  settle_seconds: 30.0
  notify_on: [promoted, refused, failed]
check:
  waive: []
prepare: {spacing: 0.05, neighbours: 12, use_faces: false, use_segments: false, threshold: 0.2, min_points: 10, color_weight: 0.6, max_extent: 0.9}
model:
  method: rescene4d
  voxel_size: 0.08
  backbone:
    name: unet
    engine: builtin
    stem_channels: 16
    stem_kernel: 3
    channels: [32, 64, 96, 64, 32, 32]
    blocks: [1, 1, 1, 1, 1, 1]
    norm_momentum: 0.02
  decoder:
    width: 96
    heads: 4
    feedforward: 192
    queries: 40
    levels: [3, 2]
    keys: [200, 600]
    rounds: 1
  loss: {classes: 2.0, bce: 5.0, dice: 2.0, no_object: 0.2, contrastive: 1.0}
  contrastive: true
  st_masking: false
  st_serialization: false
  memory: true
  match_threshold: 0.9
  top_k: 100
  geometry: true
  anchored: true
  linked: true
augment:
  flip: 0.5
  yaw: 180.0
  tilt: 2.0
  scale: 0.1
  elastic: [[0.2, 0.4], [0.8, 1.6]]
  elastic_probability: 0.0
  brightness: 0.05
  contrast: 0.2
  color_shift: 0.02
  relight: 0.1
  recolor: 0.8
  drop_color: 0.1
  drop_normals: 0.0
  drop_background: 0.6
  keep_background: 0.3
  synthesis: {probability: 0.0, objects: 4, stay: 0.2, absent: 0.12, touch: 0.4, stack: 0.2, stretch: 0.2}
train:
  steps: 1600
  seed: 0
  lr: 0.003
  warmup: 0.1
  weight_decay: 0.05
  clip: 10.0
  batch_size: 1
  accumulate: 1
  warm_start: null
  device: auto
  workers: 0
  devices: 1
  stages: [2]
  extra_share: 0.8
  voxel_budget: 40000
  views: null
evaluate: {draws: 2000, confidence: 0.95}
gate: {metric: t_map, floor_metric: t_map50, floor: 0.1, confidence: 0.95, tolerance: 0.02, draws: 2000, max_seconds: null, max_gigabytes: null}
