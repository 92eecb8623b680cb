"""`toolway serve`."""

import asyncio
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from gateway.api.admission import is_loopback
from gateway.api.app import App
from gateway.app import logs
from gateway.app.gateway import DRAIN_SECONDS, Gateway
from gateway.app.reloading import check_change
from gateway.cli import options, server
from gateway.cli.collector import defer_full_collections
from gateway.cli.dev import print_steps
from gateway.cli.terminal import complain, say, stop_signal, unless_stopped
from gateway.cli.workers import supervisor
from gateway.cli.workers.siblings import serving_as
from gateway.cli.workers.worker import Worker
from gateway.runs.conversations import NO_MODEL
from gateway.settings.base import SettingsError


def serve(
    sources: Annotated[list[str] | None, typer.Argument(help=options.SOURCE_HELP)] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs `auth`.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to listen on. 0 picks a free one.")] = 8080,
    workers: Annotated[
        int, typer.Option(min=1, max=1024, help="Processes on the one port. Above 1, needs PostgreSQL.")
    ] = 1,
    shutdown_delay: Annotated[
        int,
        typer.Option(
            min=0,
            max=3600,
            metavar="SECONDS",
            help="How long to go on taking work after SIGTERM, while a load balancer moves the clients elsewhere.",
        ),
    ] = 0,
    model: options.Model = None,
    model_url: options.ModelUrl = None,
    base_url: options.BaseUrl = None,
    dev: options.Dev = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Run the gateway.

    It serves the given sources and those in the settings. Without a model, the tool routes still work. A URL that does
    not answer is tried again, since its service may be starting. If every source is a file and none can be read, the
    exit status is 1.

    Logs are JSON lines, or plain text at a terminal and with --dev. Ctrl-C or SIGTERM gives the runs under way 20
    seconds to finish, and a second signal ends the process at once. Conversations and waiting approvals survive a
    restart. A data folder serves one gateway at a time.
    """
    read_settings = partial(
        options.settings_from,
        config,
        sources or [],
        data_dir=data_dir,
        base_url=base_url,
        model=model,
        model_url=model_url,
    )
    settings = read_settings()
    if settings.auth is None and not is_loopback(host):
        raise SettingsError(f"--host {host} would let anyone on the network call your services: set `auth` first")
    logs.configure(plain=dev or sys.stderr.isatty())
    if workers == 1:
        raise typer.Exit(server.run(_serve(App(settings), partial(server.listen, host, port), dev, shutdown_delay)))
    supervisor.check_settings(settings)
    listener = server.listen(host, port)

    def work(worker: Worker) -> int:
        # The file may have changed since the start, and a key that was withdrawn must not come back.
        current = read_settings() if worker.is_replacement else settings
        check_change(settings, current)
        return server.run(_serve(App(current), lambda: listener, dev, shutdown_delay, worker))

    raise typer.Exit(supervisor.Supervisor(workers, listener, work).run())


async def _serve(
    app: App, listen: Callable[[], socket.socket], dev: bool, shutdown_delay: int, worker: Worker | None = None
) -> int:
    stop = stop_signal()
    if worker:
        worker.obey_parent(stop)
    async with app.lifespan():
        gateway, listener = await app.open(), listen()
        gateway.cluster.avoid_port(listener.getsockname()[1])
        collector = asyncio.create_task(defer_full_collections(lambda: gateway.runner.active > 0))
        gateway.closing.callback(collector.cancel)
        if dev:
            print_steps(gateway)
        async with serving_as(worker, app, listener, stop) if worker else server.serving(app, listener, stop=stop):
            if worker is None:
                say(f"Toolway is listening on {server.address(listener)}")
            if (worker is None or worker.checks_start) and await unless_stopped(stop, _started(gateway)) is False:
                if worker:
                    worker.pipe.send("failed")
                return 1
            await stop.wait()
            await asyncio.sleep(shutdown_delay)
            # While still listening, so that waiting clients get their answers and sidecars their keys.
            await gateway.runner.drain(DRAIN_SECONDS)
    return 0


async def _started(gateway: Gateway) -> bool:
    """False if there is nothing to serve or to wait for. A URL may answer later, but a bad file stays bad."""
    await server.check_start(gateway)
    sources = gateway.registry.services.values()
    discovers = gateway.settings.kubernetes is not None
    only_unread_files = all(source.tools is None and "://" not in source.settings.origin for source in sources)
    if sources and only_unread_files and not discovers:
        for source in sources:
            complain(source.error or "")
        return False
    if not discovers and not sources and not gateway.registry.catalog.entries:
        complain("there are no services: name a SOURCE, or list `services` in toolway.yaml", "warning")
    for name, tools in gateway.registry.catalog.services.items():
        if any(entry.tool.lacks_address and not entry.instances for entry in tools.entries):
            complain(f"the document of {name} names no server: give --base-url, or set its base_url", "warning")
    if not gateway.settings.models:
        say(f"The tool routes work. {NO_MODEL}")
    return True
