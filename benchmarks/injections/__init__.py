"""AgentDojo's prompt injections against three approval policies."""
