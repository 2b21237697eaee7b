# One image for every service:  docker build -f infra/Dockerfile -t shoal .
FROM python:3.11-slim AS build
RUN python -m venv /opt/shoal
WORKDIR /source
COPY requirements.txt .
RUN /opt/shoal/bin/pip install --no-cache-dir --no-deps -r requirements.txt
COPY pyproject.toml README.md ./
COPY shared shared
COPY services services
COPY tools tools
RUN /opt/shoal/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home shoal
COPY --from=build /opt/shoal /opt/shoal
ENV PATH=/opt/shoal/bin:$PATH SHOAL_HEALTH_HOST=0.0.0.0 SHOAL_HEALTH_PORT=9100
USER 10001
WORKDIR /home/shoal
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-c", \
    "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"SHOAL_HEALTH_PORT\"]}/healthz')"]
ENTRYPOINT ["shoal"]
