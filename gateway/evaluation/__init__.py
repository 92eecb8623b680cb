"""`toolway eval`: cases, running them with no write sent, and what the results say."""
