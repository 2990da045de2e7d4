# The stage graph. `perdure retrain` runs it as a Prefect flow, and then gates the model.
# `dvc repro` runs it alone.
stages:
  configure:
    desc: Resolve params.yaml, and note the version of each stage's code.
    cmd: perdure stage configure
    params:
      - params.yaml:
    outs:
      - artifacts/settings.yaml:
          cache: false
  validate:
    desc: Check the data. The report is reports/validation/index.html.
    cmd: perdure stage validate
    deps:
      - data
    params:
      - artifacts/settings.yaml: [check, code.validate]
    outs:
      - artifacts/checks.json
  prepare:
    desc: Prepare each new scan, and describe the splits.
    cmd: perdure stage prepare
    deps:
      - data
      - artifacts/checks.json
    params:
      - artifacts/settings.yaml: [prepare, code.prepare]
    outs:
      - artifacts/train.json
      - artifacts/val.json
  train:
    desc: Train a model, tracked in MLflow.
    cmd: perdure stage train
    deps:
      - artifacts/train.json
    params:
      - artifacts/settings.yaml: [prepare, model, augment, train, code.train]
    outs:
      - artifacts/model
  evaluate:
    desc: Score it on the validation split.
    cmd: perdure stage evaluate
    deps:
      - artifacts/model
      - artifacts/val.json
    params:
      - artifacts/settings.yaml: [evaluate, code.evaluate]
    outs:
      - artifacts/scores.json
      - artifacts/metrics.json
metrics:
  - artifacts/metrics.json
