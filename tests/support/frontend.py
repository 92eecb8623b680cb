"""Bundles the scripts in `tests/frontend/` with the installed npm packages and the manual's examples."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.programs import missing, programs_folder

ROOT = Path(__file__).parents[2]


def bundle(script, example_language, folder, *options):
    """The script imports the manual's example in that language as "manual"."""
    packages = programs_folder() / "frontend/node_modules"
    esbuild = next(packages.glob("@esbuild/*/bin/esbuild"), None) or missing("frontend")
    manual = (ROOT / "docs/topics/clients.md").read_text(encoding="utf-8")
    example, output = folder / f"manual.{example_language}", folder / "bundle.js"
    example.write_text(re.search(rf"```{example_language}\n(.*?)```", manual, re.S)[1], encoding="utf-8")
    command = [esbuild, ROOT / "tests/frontend" / script, "--bundle", f"--alias:manual={example}", *options]
    subprocess.run([*command, f"--outfile={output}"], env={**os.environ, "NODE_PATH": str(packages)}, check=True)
    return output
