# One image is Ray's head, its workers, MLflow and the recommender. From the checkout's root:
#   docker build --platform linux/amd64 --file k8s/Dockerfile --target cpu --tag REGISTRY/tta4sr:cpu .
#   docker build --platform linux/amd64 --file k8s/Dockerfile --target cuda --tag REGISTRY/tta4sr:cuda .
FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/opt/tta4sr/constraints.txt PYTHONUNBUFFERED=1
ENV MLFLOW_DISABLE_TELEMETRY=true ORT_DISABLE_TELEMETRY=1
RUN useradd --create-home --uid 1000 tta4sr
WORKDIR /opt/tta4sr
COPY constraints.txt ./

FROM base AS cuda
# PyPI's torch brings the CUDA libraries. The node brings the driver, on some platforms at this path.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# torch would hand some products to Triton, which needs a C compiler as it runs.
ENV TORCH_DISABLE_NATIVE_JIT=1
RUN pip install torch onnx onnxruntime-gpu==1.32.0
COPY . .
RUN pip install '.[k8s]' && rm -r tta4sr
USER 1000:1000

FROM base AS cpu
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
RUN pip install '.[k8s,onnx]' && rm -r tta4sr
USER 1000:1000
