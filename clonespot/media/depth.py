"""Convert samples of more than 8 bits to 8 bits, using the range that the data really occupies."""

import numpy as np
from numpy.typing import NDArray

# Files do not declare these: floats are in 0-1 or 0-255, and 16-bit files hold 10 to 16 bits.
NOMINAL_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
MAX_OVERSHOOT = 1.1  # filtering leaves highlights slightly above the white level
MAX_HEADROOM = 5  # data that is darker than this relative to a nominal level is stretched instead
OUTLIER_PERCENT = 0.1  # hot pixels and no-data markers
MAX_SAMPLE_COUNT = 1_000_000


def find_value_range(samples: NDArray[np.number]) -> tuple[float, float]:
    """Return the values of black and white in `samples`, ignoring outliers, NaN and infinity."""
    step = max(1, round((samples.shape[0] * samples.shape[1] / MAX_SAMPLE_COUNT) ** 0.5))
    values = samples[::step, ::step].astype(np.float64)
    # GIS software marks missing data with the lowest or highest float.
    values = values[(values != 0) & (np.abs(values) < 1e30)]
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(
        values, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], method="nearest"
    ).tolist()
    if low < -(MAX_OVERSHOOT - 1) * abs(high):  # signed data
        return low, high if high > low else 0.0
    for level in NOMINAL_WHITE_LEVELS:
        if level / MAX_HEADROOM <= high <= level * MAX_OVERSHOOT:
            return 0.0, level
    return 0.0, high


def convert_to_8_bits(samples: NDArray[np.number], black: float, white: float) -> NDArray[np.uint8]:
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (samples.astype(np.float32) - black) * np.float32(255.999 / (white - black))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)
