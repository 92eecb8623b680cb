"""The Dockerfile's build steps, with no container engine and so with this Python for the base image's."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.helm.charts import CHECKOUT

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

EXTRAS = "psycopg, redis, opentelemetry.sdk.trace, opentelemetry.exporter.otlp.proto.http.trace_exporter"
EXTRAS += ", grpc_reflection, aiokafka"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_build_steps_install_the_locked_extras_from_the_context_alone(tmp_path):
    context, base, installed = tmp_path / "context", tmp_path / "base", tmp_path / "toolway"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, context / name)
    steps = re.findall(r"^RUN (python .+)", (CHECKOUT / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE)
    run(sys.executable, "-m", "venv", base)
    env = os.environ | {"PATH": f"{base}/bin:{os.environ['PATH']}"}

    for step in steps:
        run("sh", "-c", step.replace("/opt/toolway", str(installed)), cwd=context, env=env)

    shutil.rmtree(context)
    run(installed / "bin/python", "-c", f"import {EXTRAS}", cwd=tmp_path)
    assert "approved_by=demo-user" in run(installed / "bin/toolway", "demo", "--once", cwd=tmp_path)
    frozen = run(base / "bin/pip", "--python", installed, "freeze", "--exclude", "toolway")
    versions = {re.sub(r"[_.](?=.*==)", "-", line.lower()) for line in frozen.splitlines()}
    assert versions <= {line.split()[0] for line in (CHECKOUT / "requirements.lock").read_text().splitlines()}
    assert not any(version.startswith("pytest") for version in versions)
