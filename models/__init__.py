"""The two detection stages: the screen and the localizer.

The layers, from the bottom: `ops` (tensor and image primitives), `matching` (image to proposals,
used by both stages), `localization` (proposals to findings).

Shapes in docstrings use B for the batch size and H, W for height and width. Points are complex
numbers, x + iy, in pixels. Transforms are 3x3 homographies.
"""
