"""Keypoint matching within one image: from pixels to scored proposals, for both stages."""
