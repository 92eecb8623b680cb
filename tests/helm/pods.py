"""A rendered Pod as local processes, with the command, environment and files of its manifest.

Two things are changed: mount paths move into a folder, and every process listens on loopback only.
"""

import asyncio
import contextlib
import re
import sys
from pathlib import Path

import httpx
import yaml

from tests.support.commands import started
from tests.support.harness import Client
from tests.support.sockets import eventually


class Pod:
    def __init__(self, objects, folder, secrets):
        self.objects, self.folder, self.secrets, self.processes = objects, folder, secrets, {}
        self.mounts = {
            mount["mountPath"]: mount["name"]
            for container in objects.containers.values()
            for mount in container.get("volumeMounts") or ()
            if mount["mountPath"] != "/tmp"  # The tests' own files are there.
        }
        self.volumes = {volume["name"]: volume for volume in objects.template["spec"].get("volumes") or ()}
        self.mount(objects)

    def place(self, name):
        """A claim's folder is shared by all Pods beside this one."""
        claim = self.volumes[name].get("persistentVolumeClaim")
        return self.folder.parent / f"claim-{claim['claimName']}" if claim else self.folder / name

    def localize(self, text):
        for path, name in self.mounts.items():
            text = re.sub(
                rf"(?:(?<=[ =:])|(?<=file://)){re.escape(path)}(?=/|$)", str(self.place(name)), text, flags=re.MULTILINE
            )
        return text

    def mount(self, objects):
        """Write each volume's files, or bring them up to date."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, volume in self.volumes.items():
            files = {}
            if "configMap" in volume:
                maps = {item["metadata"]["name"]: item["data"] for item in objects.all("ConfigMap")}
                files = {key: self.localize(text) for key, text in maps[volume["configMap"]["name"]].items()}
                data = Path(yaml.safe_load(files["toolway.yaml"])["data_dir"])
                assert data.is_relative_to(self.folder.parent), "the data folder is on no volume"
            elif secret := volume.get("secret"):
                files = self.secret_files(secret["secretName"], secret.get("items"))
            for source in volume.get("projected", {}).get("sources", ()):
                files |= self.secret_files(source["secret"]["name"], source["secret"]["items"])
            self.place(name).mkdir(exist_ok=True)
            for key, text in files.items():
                (self.place(name) / key).write_text(text, encoding="utf-8")

    def secret_files(self, name, items):
        data = self.secrets[name]
        return {item["path"]: data[item["key"]] for item in items} if items else dict(data)

    def environment(self, container):
        found = {}
        for source in container.get("envFrom") or ():
            found |= self.secrets[source["secretRef"]["name"]]
        for variable in container.get("env") or ():
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            found[variable["name"]] = self.secrets[secret["name"]][secret["key"]] if secret else variable["value"]
        return found

    def start(self, container):
        program, *arguments = container["command"] + container["args"]
        arguments = [self.localize(word).replace("--host=0.0.0.0", "--host=127.0.0.1") for word in arguments]
        program = [Path(sys.executable).with_name(program)]
        return started(self.folder, *arguments, program=program, env=self.environment(container))

    async def pass_probes(self, name):
        container, process = self.objects.containers[name], self.processes[name]
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            if get := container.get(kind, {}).get("httpGet"):
                await eventually(
                    lambda get=get: _answers(process, ports.get(get["port"], get["port"]), get["path"]), 40
                )


async def _answers(command, port, path):
    assert command.process.returncode is None, command.out + command.err
    with contextlib.suppress(httpx.TransportError):
        async with Client(f"http://127.0.0.1:{port}") as client:
            return (await client.get(path)).status_code == 200
    await asyncio.sleep(0.2)
    return False


@contextlib.asynccontextmanager
async def running_pod(objects, folder, secrets=None):
    """Yield the Pod once all of its probes pass. `secrets` holds each Secret's data by name."""
    pod = Pod(objects, folder, secrets or {})
    async with contextlib.AsyncExitStack() as stack:
        for name, container in objects.containers.items():
            pod.processes[name] = await stack.enter_async_context(pod.start(container))
        for name in pod.processes:
            await pod.pass_probes(name)
        yield pod
