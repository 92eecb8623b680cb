"""The tools of an MCP server, over Streamable HTTP or the standard streams of a child process."""
