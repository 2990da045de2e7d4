# ReScene4D's Tables 6 to 8: 8 cells on Concerto, 8 on Sonata and 4 on the U-Net, which has no
# serialization. Each is a full training, and needs GPUs.
preset: paper
grid:
  backbone:
    concerto:
      model.backbone: {name: ptv3, pretrained: "hf://Pointcept/Concerto/concerto_base.pth", frozen: true}
    sonata:
      model.backbone: {name: ptv3, pretrained: "hf://facebook/sonata/sonata.pth", frozen: true}
    minkowski:
      model.backbone: {name: unet}
  model.contrastive: [false, true]
  model.st_serialization: [false, true]
  model.st_masking: [false, true]
seeds: [0]
