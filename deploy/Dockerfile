# From the repository's root: docker build -f deploy/Dockerfile --target api|cpu|cuda .

FROM python:3.15-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# Numba needs a writable cache directory, and under Kubernetes only /tmp is writable.
ENV NUMBA_CACHE_DIR=/tmp/numba
RUN useradd --uid 10001 --user-group --create-home clonespot \
    && install -d -o clonespot -g clonespot -m 0700 /var/lib/clonespot
ENTRYPOINT ["clonespot"]

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM base AS api
COPY deploy/api-requirements.txt /
RUN pip install --requirement /api-requirements.txt
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-deps /wheel/*.whl
USER 10001:10001
EXPOSE 8000
CMD ["api", "--host", "0.0.0.0"]

# PyTorch's usual build brings CUDA's libraries, so the host needs only its driver.
FROM base AS cuda
RUN pip install torch torchvision
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install /wheel/*.whl
ENV CLONESPOT_DEVICE=cuda:0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the host's driver here, and does not add it to the loader's search path.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
USER 10001:10001
CMD ["worker"]

# Name PyTorch's index of CPU builds in TORCH_INDEX to leave out several gigabytes.
FROM base AS cpu
ARG TORCH_INDEX=
RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install /wheel/*.whl
ENV CLONESPOT_DEVICE=cpu
USER 10001:10001
CMD ["worker"]
