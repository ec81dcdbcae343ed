# The images, built from the repository's root:
#   docker build -f docker/Dockerfile --target client -t localhost/fedsurv-site .
#   docker build -f docker/Dockerfile --target client-slim -t localhost/fedsurv-site-slim .
#   docker build -f docker/Dockerfile --target server -t localhost/fedsurv .
# BASE can be any image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS site-libraries
ENV PATH=/opt/fedsurv/bin:$PATH PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
WORKDIR /source
COPY constraints.txt pyproject.toml ./
COPY docker/slim.py docker/
RUN python3 -m venv /opt/fedsurv && python docker/slim.py >slim.txt && pip install -c constraints.txt -r slim.txt

FROM site-libraries AS build-slim
COPY LICENSE README.md ./
COPY common common
COPY client client
COPY server server
# A site runs neither the libraries' own tests nor Flower's installer of apps.
RUN pip install --no-deps . && pip uninstall --yes uv pip setuptools && rm /opt/fedsurv/bin/fedsurv \
    && cd /opt/fedsurv/lib/python*/site-packages && rm -r fedsurv_server \
    && find numpy pandas pyarrow scipy xarray -type d -name tests -prune -exec rm -r {} +

FROM site-libraries AS build
COPY docker/wheels wheels
# pip's own torch brings gigabytes of GPU libraries. Take a CPU wheel from docker/wheels, or have uv fetch one.
RUN if ls wheels/torch-*.whl; then pip install -c constraints.txt wheels/torch-*.whl; \
    else uv pip install --python /opt/fedsurv --torch-backend cpu -c constraints.txt torch; fi
COPY LICENSE README.md ./
COPY common common
COPY client client
COPY server server
RUN pip install --find-links wheels -c constraints.txt .

FROM ${BASE} AS runtime
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home fedsurv && install -d -o fedsurv -m 700 /var/lib/fedsurv /exchange
ENV PATH=/opt/fedsurv/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/fedsurv

FROM runtime AS site
HEALTHCHECK --interval=60s --timeout=30s CMD ["fedsurv-site", "status", "home"]
ENTRYPOINT ["fedsurv-site"]
CMD ["run", "home"]

FROM site AS client-slim
COPY --from=build-slim /opt/fedsurv /opt/fedsurv

FROM site AS client
COPY --from=build /opt/fedsurv /opt/fedsurv

FROM runtime AS server
COPY --from=build /opt/fedsurv /opt/fedsurv
EXPOSE 8443
HEALTHCHECK --interval=60s CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8443), 5)"]
ENTRYPOINT ["fedsurv"]
CMD ["--help"]
