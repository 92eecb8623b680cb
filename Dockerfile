ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
# As constraints, the pins choose versions but leave the development tools out.
RUN python -m venv --without-pip /opt/toolway \
    && python -m pip --python /opt/toolway install --no-cache-dir --constraint requirements.lock ".[postgres,redis,otel,grpc,kafka]"

FROM ${BASE}
COPY --from=build /opt/toolway /opt/toolway
RUN install -d -o 65532 -g 65532 /data
ENV PATH=/opt/toolway/bin:$PATH PYTHONUNBUFFERED=1
# A number, because Kubernetes cannot tell whether a name is root.
USER 65532:65532
WORKDIR /data
EXPOSE 8080 9000
ENTRYPOINT ["toolway"]
CMD ["serve", "--host", "0.0.0.0"]
