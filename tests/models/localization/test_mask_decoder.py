import cv2
import numpy as np
import torch

from clonespot.models import loading, registry
from clonespot.models.localization.mask_decoder import MAX_DECODED_PIXELS
from clonespot.models.localization.warping import CropRequest, Window
from tests.support.fake_gpu import use_fake_gpu
from tests.support.forging import compute_pixel_f1, paste_disc


def test_padding_does_not_change_decoded_logits(localizer, photo):
    transform = np.array([[1, 0.1, 200], [-0.1, 1, 90], [0, 0, 1]])
    requests = [CropRequest(photo, transform, False, Window(80, 80, n, n)) for n in (104, 160, 72)]

    with use_fake_gpu() as device:  # which disables autocast
        gpu_localizer = loading.load_localizer(registry.DEFAULT_LOCALIZER, device)
        with torch.inference_mode():
            singles = localizer.simi_det.decoder.decode_crops(requests)
            batched = gpu_localizer.simi_det.decoder.decode_crops(requests)

    for actual, expected in zip(batched, singles, strict=True):
        np.testing.assert_allclose(actual.logits, expected.logits, atol=0.05)


def test_large_window_is_decoded_in_image_coordinates(localizer, photo):
    enlarged = cv2.resize(photo, None, fx=2, fy=2)
    forged, source, _ = paste_disc(enlarged, (340, 540), (1101, 701), radius=210)
    transform, window = np.array([[1, 0, 761], [0, 1, 161], [0, 0, 1]]), Window(88, 296, 504, 488)

    with torch.inference_mode():
        request = CropRequest(forged, transform, True, window)
        (prediction,) = localizer.simi_det.decoder.decode_crops([request])

    assert window.area > MAX_DECODED_PIXELS
    assert compute_pixel_f1(prediction.mask, source[296 : 296 + 488, 88 : 88 + 504]) > 0.98
