# A small encoder that trains from scratch on two CPU cores. `perdure demo` uses this.
prepare: {width: 128, height: 96, sam: null, dino: null}
model: {width: 64, heads: 4, feedforward: 128, fused: true, loss: {proposals: 4}}
augment: {flip: 0.5, recolor: 0.9}
train: {steps: 1500, lr: 0.003, warmup: 0.1, weight_decay: 0.05, batch_size: 3, accumulate: 1}
