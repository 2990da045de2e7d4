# ReScene4D on Concerto's frozen encoder, with the paper's best sharing for it. It needs a GPU.
# The encoder's weights are CC BY-NC 4.0: for non-commercial use only.
model:
  backbone: {name: ptv3, pretrained: "hf://Pointcept/Concerto/concerto_base.pth", frozen: true}
  contrastive: true
  st_serialization: true
train: {workers: 8}
