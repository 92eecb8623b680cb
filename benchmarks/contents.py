"""For how many of the corpus's documents the table of contents names every tool: python -m benchmarks.contents"""

import asyncio
import csv
from pathlib import Path

import discovery
from gateway.agent.contents import grouped, table_of_contents
from gateway.agent.prompt import budget_of
from gateway.catalog.entries import Entry
from gateway.domain.resilience import Bulkhead
from gateway.settings.models import ModelSettings
from gateway.settings.sources import OpenApiService
from gateway.settings.tools import ToolSettings
from gateway.sources.openapi.tool import Client, http_tool

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
WINDOWS = 16_000, 128_000


async def entries(path: Path) -> list[Entry]:
    settings = OpenApiService.model_construct(openapi=str(path))
    found, client = discovery.load(path, discovery.Options(prefix="shop_")), Client("shop", settings)
    await client.aclose()  # Nothing is sent.
    tools = (http_tool(tool, found.security_schemes, client) for tool in found.tools)
    return [Entry(tool, "shop", settings, ToolSettings(), Bulkhead()) for tool in tools]


async def main() -> None:
    rows = csv.DictReader((CORPUS / "documents.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    catalogs = {row["file"]: await entries(CORPUS / "documents" / row["file"]) for row in rows}
    for window in WINDOWS:
        budget = budget_of([ModelSettings(name="any", url="http://127.0.0.1/v1", context_window=window)])
        folded = []
        for name, catalog in catalogs.items():
            words = set(table_of_contents(grouped(catalog), budget.contents).split())
            folded += [] if all(entry.name in words for entry in catalog) else [f"{name} ({len(catalog)})"]
        print(f"{window} tokens: whole for {len(catalogs) - len(folded)} of {len(catalogs)}; not for {folded}")


if __name__ == "__main__":
    asyncio.run(main())
