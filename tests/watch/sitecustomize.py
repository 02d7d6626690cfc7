"""Put on PYTHONPATH, this notes every host that a Python process addresses, and stops it short of any but this one."""

import gc
import os
import sys

LOCAL = {"127.0.0.1", "::1", "::ffff:127.0.0.1", "localhost"}


def audit(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = arguments[0]
    else:
        return
    with open(os.environ["SOCKET_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{event} {host}\n")
    if host not in LOCAL and event != "socket.bind":
        raise OSError(f"{host} is another host")


sys.addaudithook(audit)
gc.set_threshold(100_000)  # As in tests/startup, whose place on the path this takes.
