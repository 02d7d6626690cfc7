# The image for configs/cluster/rayjob.yaml:  docker build --tag cardiqc:0.4.0 .
# PyTorch's wheels bring CUDA, so it serves GPU nodes too.
FROM python:3.11-slim

# OpenCV needs the first two. KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgl1 libglib2.0-0 wget \
    && rm -r /var/lib/apt/lists

COPY . /cardiqc
RUN pip install --no-cache-dir /cardiqc

# Without this file in its home, a Ray head asks cloud metadata addresses where it runs.
RUN useradd --create-home --uid 1000 cardiqc && echo '{}' > /home/cardiqc/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/cardiqc
ENV RAY_USAGE_STATS_ENABLED=0
# GKE mounts the GPU's driver here, and doesn't tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
