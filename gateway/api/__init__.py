"""The HTTP doors: thin translations of the desk's answers."""
