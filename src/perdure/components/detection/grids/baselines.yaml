# DetAny4D against its three baselines, with the workspace's other settings.
grid:
  model.method: [frames, kalman, lifted, detany4d]
