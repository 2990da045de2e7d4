# The paper's Table 3, in which each row adds one part to a frame-by-frame detector.
# Everything else is as in the workspace, so its preset decides the cost.
set: {model.fused: false}
grid:
  parts:
    none: {model.causal: false, model.soft_dimensions: false, model.vertices: false,
           model.depth_camera: false, model.pose_consistency: false}
    + causal attention: {model.soft_dimensions: false, model.vertices: false,
                         model.depth_camera: false, model.pose_consistency: false}
    + soft dimensions: {model.vertices: false, model.depth_camera: false,
                        model.pose_consistency: false}
    + vertices: {model.depth_camera: false, model.pose_consistency: false}
    + depth and camera: {model.pose_consistency: false}
    + pose and consistency: {model.pose_consistency: true}
