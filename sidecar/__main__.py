"""`python -m sidecar`: the same command as `toolway sidecar`."""

from sidecar.proxy.command import sidecar

if __name__ == "__main__":
    sidecar()
