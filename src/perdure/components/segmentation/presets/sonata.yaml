# ReScene4D on Sonata's frozen encoder, with the paper's best sharing for it. It needs a GPU.
# The encoder's weights are CC BY-NC 4.0: for non-commercial use only.
model:
  backbone: {name: ptv3, pretrained: "hf://facebook/sonata/sonata.pth", frozen: true}
  st_serialization: true
  st_masking: true
train: {workers: 8}
