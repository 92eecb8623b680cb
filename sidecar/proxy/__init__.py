"""The reverse proxy that puts the middleware in front of a service in any language."""
