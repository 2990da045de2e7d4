# ReScene4D with Res16UNet34C at 2 cm, as published. It needs a GPU.
# The settings' defaults are the paper's; this adds the two kinds of sharing of its best U-Net row.
model: {contrastive: true, st_masking: true}
train: {workers: 8}
