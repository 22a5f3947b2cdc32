# Build from the repository's root. The first image has PyTorch's CPU build, and the second a GPU
# build. To get PyTorch from a mirror, add --build-arg TORCH_INDEX_URL=...
#   docker build -f deploy/Dockerfile -t shiftwatch:0.1.0 .
#   docker build -f deploy/Dockerfile -t shiftwatch:0.1.0-cuda --build-arg VARIANT=cu130 .
# For Ray, add --build-arg EXTRAS=apprise,parquet,xlsx,ray: one image then serves the daemon and
# the cluster.
# PyTorch's CUDA wheels bring their own libraries, so both variants have the same base.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG VARIANT=cpu
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/${VARIANT}
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
# An old pip refuses some of the wheels on PyTorch's index.
RUN python -m venv --upgrade-deps /opt/shiftwatch
COPY constraints.txt ./
RUN /opt/shiftwatch/bin/pip install --index-url "${TORCH_INDEX_URL}" -c constraints.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY monitor monitor
COPY policies policies
ARG EXTRAS=apprise,parquet,xlsx
RUN /opt/shiftwatch/bin/pip install -c constraints.txt ".[${EXTRAS}]"
RUN /opt/shiftwatch/bin/shiftwatch --version

FROM ${BASE}
ARG VARIANT=cpu
# On a GPU, PyTorch builds some kernels with Triton, which needs a C compiler at run time.
RUN if [ "${VARIANT}" != cpu ]; then \
      apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
      && rm -rf /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/shiftwatch shiftwatch
COPY --from=build /opt/shiftwatch /opt/shiftwatch
# KubeRay starts Ray from a login shell, which resets PATH.
RUN echo 'PATH=/opt/shiftwatch/bin:$PATH' >/etc/profile.d/shiftwatch.sh
# The home folder is the one volume: it holds the state and any downloaded models.
ENV PATH=/opt/shiftwatch/bin:${PATH} \
    HOME=/var/lib/shiftwatch \
    SHIFTWATCH_STATE=/var/lib/shiftwatch/state \
    SHIFTWATCH_LISTEN=0.0.0.0:9464
USER 10001:10001
WORKDIR /var/lib/shiftwatch
VOLUME /var/lib/shiftwatch
EXPOSE 9464
HEALTHCHECK --start-period=2m CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/-/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["shiftwatch"]
CMD ["run", "/etc/shiftwatch/policies", "--require-token"]
