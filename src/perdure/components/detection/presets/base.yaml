# Frozen SAM ViT-B and DINOv2-S. Their features take 1 MB for each frame in the cache.
prepare: {sam: facebook/sam-vit-base, dino: facebook/dinov2-small}
model: {width: 128, heads: 4, feedforward: 512, fused: true}
train: {steps: 20000, lr: 0.001, warmup: 0.05, batch_size: 2, accumulate: 1}
