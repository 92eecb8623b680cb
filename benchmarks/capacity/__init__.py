"""How many streaming conversations one core carries."""
