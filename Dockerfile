# See docs/deployment.md.
FROM python:3.14-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
COPY . /source
ARG EXTRAS=serve
RUN python -m venv /opt/fastad && /opt/fastad/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.14-slim
RUN useradd --uid 1000 --user-group --home-dir /data fastad \
    && install --directory --owner fastad --group fastad --mode 700 /data
COPY --from=build /opt/fastad /opt/fastad
ENV PATH=/opt/fastad/bin:$PATH HOME=/data
USER 1000:1000
WORKDIR /data
VOLUME /data
EXPOSE 8750
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8750/healthz', timeout=10)"]
ENTRYPOINT ["fastad"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8750"]
