# One image for the API, the workers and the migration. Build it from the repository's root.
FROM python:3.11-slim AS build
RUN python -m venv /opt/reidloop
COPY . /source
RUN --mount=type=cache,target=/root/.cache/pip \
    /opt/reidloop/bin/pip install --constraint /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/reidloop /opt/reidloop
RUN useradd --uid 10001 --create-home reidloop \
    && install -d -o reidloop /data /cache
ENV PATH=/opt/reidloop/bin:$PATH \
    REIDLOOP_HOME=/data \
    HF_HOME=/cache \
    HF_HUB_DISABLE_TELEMETRY=1
USER 10001
EXPOSE 8000
ENTRYPOINT ["reidloop"]
CMD ["serve", "--host", "0.0.0.0"]
