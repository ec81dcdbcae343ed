# Both images, built from the repository's root:
#   docker build -f docker/Dockerfile --target client -t fedsurv-site .
#   docker build -f docker/Dockerfile --target server -t fedsurv .
# BASE can be any image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PATH=/opt/fedsurv/bin:$PATH PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
WORKDIR /source
COPY constraints.txt ./
COPY docker/wheels wheels
# pip's own torch brings gigabytes of GPU libraries. Take a CPU wheel from docker/wheels, or have uv fetch one.
RUN python3 -m venv /opt/fedsurv \
    && if ls wheels/torch-*.whl; then pip install -c constraints.txt wheels/torch-*.whl; \
       else pip install uv && uv pip install --python /opt/fedsurv --torch-backend cpu -c constraints.txt torch; fi
COPY LICENSE README.md pyproject.toml ./
COPY common common
COPY client client
COPY server server
RUN pip install --find-links wheels -c constraints.txt .

FROM ${BASE} AS runtime
COPY --from=build /opt/fedsurv /opt/fedsurv
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home fedsurv && install -d -o fedsurv -m 700 /var/lib/fedsurv /exchange
ENV PATH=/opt/fedsurv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/fedsurv

FROM runtime AS client
HEALTHCHECK --interval=60s --timeout=30s CMD ["fedsurv-site", "status", "home"]
ENTRYPOINT ["fedsurv-site"]
CMD ["run", "home"]

FROM runtime AS server
EXPOSE 8443
HEALTHCHECK --interval=60s CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8443), 5)"]
ENTRYPOINT ["fedsurv"]
CMD ["--help"]
