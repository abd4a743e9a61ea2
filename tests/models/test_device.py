import warnings

import pytest
import torch

from clonespot.models import loading, registry
from clonespot.models.device import list_usable_gpus, resolve_device
from clonespot.models.stages import DeviceError, DeviceFull


@pytest.fixture
def unusable_gpu(monkeypatch):
    """One listed GPU, on which a kernel fails as on an unsupported architecture."""
    create_ones = torch.ones

    def fail_on_gpu(*args, device=None, **kwargs):
        if device is None or torch.device(device).type != "cuda":
            return create_ones(*args, device=device, **kwargs)
        warnings.warn("GPU0 has CUDA\n capability sm_61", stacklevel=1)
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, consider")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail_on_gpu)
    resolve_device.cache_clear()
    yield
    resolve_device.cache_clear()


def test_auto_falls_back_to_the_cpu_and_logs_the_reason_once(unusable_gpu, caplog, photo):
    screen = loading.load_screen(registry.DEFAULT_SCREEN, "auto")
    loading.load_localizer(registry.DEFAULT_LOCALIZER, "auto")

    assert 0 <= screen.screen(photo[:100]).score <= 1
    assert caplog.messages == [
        f"using the CPU: torch {torch.__version__} cannot use cuda:0: "
        "CUDA error: no kernel image is available GPU0 has CUDA capability sm_61"
    ]


def test_unusable_gpu_is_not_listed(unusable_gpu, caplog):
    assert list_usable_gpus() == []
    assert "cannot use cuda:0" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:0", "cannot use cuda:0: CUDA error: no kernel image"),
        ("cuda:1", "there is no device 'cuda:1'; this machine has cpu, cuda:0"),
    ],
)
def test_explicit_device_is_not_replaced(unusable_gpu, name, message):
    with pytest.raises(registry.ModelError, match=message):
        loading.load_screen(registry.DEFAULT_SCREEN, name)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), DeviceFull),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), DeviceFull),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), DeviceError),
    ],
)
def test_cuda_errors_are_translated(photo, error, expected):
    def raise_error(*_):
        raise error

    screen = loading.load_screen(registry.DEFAULT_SCREEN, "cpu")
    screen.matcher.descriptor.register_forward_hook(raise_error)

    with pytest.raises(expected):
        screen.screen_all([photo[:99], photo[:200]])
