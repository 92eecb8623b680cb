"""Accessibility checks with axe-core."""

from tests.support.programs import missing, programs_folder

_RUN = """async () => (await axe.run(document, { resultTypes: ["violations"] })).violations.flatMap((rule) =>
    rule.nodes.map((node) => `${rule.id} at ${node.target.flat().join(" >> ")}: ${node.failureSummary}`))"""


async def violations(page) -> list[str]:
    """One line for each element of a Playwright page that breaks a rule. Open shadow roots are checked too."""
    source = programs_folder() / "axe/node_modules/axe-core/axe.min.js"
    if not source.is_file():
        missing("axe-core")
    if not await page.evaluate("'axe' in window"):
        # The page's policy would refuse a script tag, but does not bind the driver.
        await page.evaluate(f"() => {{ {source.read_text('utf-8')}\n}}")
    return [" ".join(line.split())[:400] for line in await page.evaluate(_RUN)]
