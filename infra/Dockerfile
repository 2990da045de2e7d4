# From the repository's root:
#   docker build -f infra/Dockerfile -t perdure .
#   docker build -f infra/Dockerfile -t perdure:cuda --build-arg TORCH=cu130 .
# torch's CUDA wheels bring their own libraries, so the host needs only NVIDIA's driver and its
# container toolkit.
FROM python:3.12-slim-bookworm
ARG TORCH=cpu

# Triton builds its launchers with gcc, and Ray's cluster launcher copies files with rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev rsync \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/perdure
COPY constraints.txt ./
RUN pip install --no-cache-dir --no-deps --index-url "https://download.pytorch.org/whl/${TORCH}" \
    --constraint constraints.txt torch
COPY pyproject.toml README.md ./
COPY src src
RUN pip install --no-cache-dir --constraint constraints.txt . "mlflow[auth]" \
    && useradd --create-home --uid 1000 perdure \
    && install --directory --owner perdure /workspace /home/perdure/state \
    && echo '{}' > /home/perdure/ray_bootstrap_config.yaml

# Perdure sets these for itself, but not for the servers of MLflow, Prefect and Ray started here.
# The file above keeps Ray from asking cloud metadata addresses where it runs.
ENV DO_NOT_TRACK=1 \
    DVC_NO_ANALYTICS=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    AWS_EC2_METADATA_DISABLED=true \
    NUMBA_CACHE_DIR=/home/perdure/state/numba

USER perdure
WORKDIR /workspace
CMD ["perdure", "--help"]
