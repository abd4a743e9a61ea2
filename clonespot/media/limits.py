"""Input limits. Each one is above the largest files that users ordinarily submit."""

MAX_BYTES = 2 * 2**30  # five minutes of a phone's 4K video
MAX_IMAGE_BYTES = 512 * 2**20  # a 16-bit TIFF from a 60-megapixel camera has 360 MB
MAX_PIXELS = 250_000_000  # phones reach 200 million
MAX_SIDE = 200_000  # memory also grows with the row count, regardless of the width
PIXEL_LIMITS_TEXT = f"the limits are {MAX_PIXELS // 10**6} megapixels, and {MAX_SIDE:,} on a side"

MAX_STILLS = 1000  # TIFF pages, or frames in a frame set
MAX_VIDEO_PIXELS = 36_000_000  # per frame: 8K
MAX_DURATION_MS = 4 * 3600 * 1000
MAX_VIDEO_FRAMES = 500_000
# An animation is not seekable, and decoding it from the start must not take minutes.
MAX_ANIMATION_FRAMES = 10_000
MAX_ANIMATION_PIXELS = 2_000_000_000  # summed over all frames
