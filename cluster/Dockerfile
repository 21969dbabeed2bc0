# From the checkout's root: docker build -f cluster/Dockerfile -t rayground .
# torch's wheels bring CUDA with them, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim-bookworm

# The compiler is for Triton's kernels, wget for KubeRay's probes, and rsync for the cluster launcher.
RUN apt-get update && apt-get install -y --no-install-recommends \
      build-essential libnuma1 wget rsync fontconfig libreoffice-impress \
      fonts-crosextra-carlito fonts-crosextra-caladea fonts-liberation fonts-noto-core fonts-noto-cjk \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY platform /src/platform
COPY rewards /src/rewards
COPY jobs /src/jobs
RUN pip install --no-cache-dir "/src[vllm,s3]" boto3 && rm -rf /src

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
# With statistics off, Ray still reports once that they are off, unless its URL leads nowhere. And a head
# that finds no ray_bootstrap_config.yaml asks cloud metadata addresses where it is running.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none \
    VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1 WANDB_ERROR_REPORTING=false
