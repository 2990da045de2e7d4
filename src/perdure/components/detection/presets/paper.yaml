# Frozen SAM ViT-H and DINOv2 ViT-L/14, at 448 pixels. The defaults are the paper's.
task: detection
