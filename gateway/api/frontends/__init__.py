"""What the AI SDK and AG-UI doors share. Their clients name a conversation and send all of it each time."""
