# The server. docs/reference/server.md says how to run it.
FROM python:3.12-slim

# PyPI's torch is a CUDA build of some gigabytes. For a smaller image, give the index of its CPU builds.
ARG PIP_EXTRA_INDEX_URL=""
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source[server]"

RUN useradd --uid 1000 --create-home --home-dir /data grm
USER grm
ENV HF_HOME=/data/models GRM_RERANK_CACHE=/data/cache
# In a container the server cannot tell a web page from a client, so it must have a key. With an empty one it does not start.
ENV GRM_RERANK_API_KEY=""
VOLUME /data

EXPOSE 8080
HEALTHCHECK --start-period=10m \
  CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/health')"]
ENTRYPOINT ["grm-rerank", "serve", "--host", "0.0.0.0"]
