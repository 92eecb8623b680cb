ARG BASE=python:3.13-slim

FROM ${BASE} AS requirements
WORKDIR /src
COPY pyproject.toml ./
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = [project['optional-dependencies'][name] for name in ('postgres', 'redis', 'otel', 'grpc', 'kafka')]; \
print(*sum(extras, project['dependencies']), sep='\n')" >requirements.txt

# Apart from the source, so that a change to the code neither builds nor ships the libraries again.
FROM ${BASE} AS libraries
WORKDIR /src
COPY --from=requirements /src/requirements.txt ./
COPY requirements.lock ./
# As constraints, the pins choose versions but leave the development tools out.
RUN python -m venv --without-pip /opt/toolway \
    && python -m pip --python /opt/toolway install --no-cache-dir --constraint requirements.lock --requirement requirements.txt

FROM ${BASE} AS code
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/toolway \
    && python -m pip --python /opt/toolway install --no-cache-dir --no-deps .

FROM ${BASE}
RUN install -d -o 65532 -g 65532 /data
COPY --from=libraries /opt/toolway /opt/toolway
COPY --from=code /opt/toolway /opt/toolway
ENV PATH=/opt/toolway/bin:$PATH PYTHONUNBUFFERED=1
# A number, because Kubernetes cannot tell whether a name is root.
USER 65532:65532
WORKDIR /data
EXPOSE 8080 9000
ENTRYPOINT ["toolway"]
CMD ["serve", "--host", "0.0.0.0"]
