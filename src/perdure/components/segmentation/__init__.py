"""The segmentation task: ReScene4D on rescans."""
