"""These tests download VGG16's ImageNet weights unless they are cached, as a first use does."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants as hub_constants
from huggingface_hub import hf_hub_download
from PIL import Image

from clonespot.media.decode import read_pixels
from clonespot.models import loading, registry
from clonespot.models.baselines import vgg

AUTHENTIC_PATH = Path(__file__).parents[1] / "samples" / "authentic.jpg"


@pytest.fixture(scope="module")
def model():
    return loading.load_localizer("busternet-paper")


def test_shipped_busternet_localizes_large_clone(model):
    pixels = read_pixels(AUTHENTIC_PATH, 400_000).copy()
    source, target = np.s_[150:320, 330:520], np.s_[291:461, 37:227]
    pixels[target] = pixels[source]
    expected = np.zeros(pixels.shape[:2], bool)
    expected[source] = expected[target] = True
    _, (finding,) = model.localize(pixels, 0.5)
    predicted = finding.source | finding.target
    assert 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum()) > 0.6


@pytest.mark.parametrize("size", [(1, 1), (3000, 2)])
def test_shipped_busternet_accepts_any_image_size(model, size, monkeypatch):
    monkeypatch.setattr(model, "input_size", 64)  # only the resizing is under test
    pixels = np.asarray(Image.new("RGB", size, "teal"))
    score, findings = model.localize(pixels, 0.001)
    assert 0 < score <= 1 and findings[0].target.shape == size[::-1]


@pytest.fixture
def stub_hub(monkeypatch):
    """Direct the hub client to a loopback server that records request paths and answers 404."""
    paths = []

    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(vgg, "hf_hub_download", partial(hf_hub_download, endpoint=endpoint))
        yield paths
        server.shutdown()


def test_cached_imagenet_weights_load_without_a_request(model, stub_hub):
    assert loading.load_localizer("busternet-paper").label == model.label
    assert stub_hub == []


def test_download_requests_pinned_revision_despite_huge_timeout(stub_hub, monkeypatch, tmp_path):
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub_constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    with pytest.raises(registry.ModelError, match="cannot download.*timm/vgg16.tv_in1k"):
        loading.load_localizer("busternet-paper")
    assert stub_hub == [f"/timm/vgg16.tv_in1k/resolve/{vgg.IMAGENET_REVISION}/model.safetensors"]


def test_download_error_names_its_cause(monkeypatch):
    def fail_download(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr(vgg, "hf_hub_download", fail_download)
    with pytest.raises(registry.ModelError, match="timm/vgg16.tv_in1k.*no network"):
        vgg.VggBackbone(2).load_imagenet_weights(0)
