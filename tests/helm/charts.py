"""Helm, run on a copy of the charts."""

import json
import subprocess
from pathlib import Path

import yaml

CHECKOUT = Path(__file__).parents[2]
IMAGE = {"image": {"repository": "example.test/toolway"}}
FIRST = {**IMAGE, "adminKey": {"secret": "toolway"}}
SHARED = {"postgres": {"secret": "postgres"}, "redis": {"secret": "redis"}, "signingKey": {"secret": "toolway"}}


class Helm:
    def __init__(self, program, charts):
        self.program, self.charts = program, charts

    def run(self, *arguments, values=None):
        """`values` is a mapping, or the text of a values file."""
        if values is not None:
            arguments += ("--values", "-")
        return subprocess.run(
            [self.program, *arguments],
            input=values if isinstance(values, str) else json.dumps(values, ensure_ascii=False),
            capture_output=True,
            encoding="utf-8",
            cwd=self.charts,
            env={"HOME": str(self.charts)},
            timeout=60,
        )

    def quietly(self, *arguments, values=None):
        """The output of a command that must succeed with no warning."""
        done = self.run(*arguments, values=values)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout

    def render(self, chart, values, *arguments, namespace="default"):
        return Objects(self.quietly("template", chart, f"./{chart}", "-n", namespace, *arguments, values=values))

    def refusal(self, chart, values):
        done = self.run("template", chart, f"./{chart}", values=values)
        assert done.returncode != 0, done.stdout
        return done.stderr


class Objects(list):
    def __init__(self, text):
        super().__init__(filter(None, yaml.safe_load_all(text)))

    def all(self, kind):
        return [item for item in self if item["kind"] == kind]

    def one(self, kind):
        [item] = self.all(kind)
        return item

    @property
    def template(self):
        return self.one("Deployment")["spec"]["template"]

    @property
    def containers(self):
        pod = self.template["spec"]
        return {container["name"]: container for container in (pod.get("initContainers") or []) + pod["containers"]}

    @property
    def settings(self):
        return yaml.safe_load(self.one("ConfigMap")["data"]["toolway.yaml"])


def shop_values(**values):
    return {"toolway-sidecar": {**IMAGE, **values}}
