# Any Debian-like image with python3 (3.11 or later) and its venv module will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/steadytap
COPY deploy/requirements.txt /tmp/
RUN /opt/steadytap/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r /tmp/requirements.txt
COPY pyproject.toml README.md LICENSE /source/
COPY filters /source/filters
COPY service /source/service
COPY clients /source/clients
RUN /opt/steadytap/bin/pip install --no-cache-dir --no-deps /source && /opt/steadytap/bin/pip check

FROM ${BASE}
COPY --from=build /opt/steadytap /opt/steadytap
RUN useradd --uid 10001 --home-dir /data --no-create-home steadytap && install -d -o steadytap -g steadytap /data
# Everything that the server writes goes to /data, so the root can be read-only. The server empties /data/jobs as
# it starts, which clears the temporary files of a run that was killed.
ENV PATH=/opt/steadytap/bin:$PATH \
    STEADYTAP_HOST=0.0.0.0 \
    STEADYTAP_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/kernels \
    TMPDIR=/data/jobs
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The first start on a volume, or on another processor, compiles the kernels.
HEALTHCHECK --interval=10s --timeout=5s --start-period=240s \
    CMD ["python3", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/readyz' % os.environ.get('STEADYTAP_PORT', 8000))"]
ENTRYPOINT ["steadytap"]
CMD ["serve"]
