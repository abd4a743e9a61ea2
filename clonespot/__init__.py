"""Find copy-move forgeries in images and video."""

# Below this `direction_confidence`, overlays and commands label the direction as uncertain.
MIN_DIRECTION_CONFIDENCE = 0.75

SAMPLE_FPS_RANGE = (0.01, 60.0)
