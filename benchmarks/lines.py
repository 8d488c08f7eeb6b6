"""A slow line between two network namespaces.

Needs Linux, root and `ip`. Packets are delayed here, between two TUN devices, since not every
kernel has netem.
"""

import fcntl
import os
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@contextmanager
def namespace(name, address):
    """Gives the descriptor of its only way out."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TUN_WITHOUT_HEADER))
    ip("netns", "add", name)
    try:
        ip("link", "set", name, "netns", name)
        ip("-n", name, "address", "add", f"{address}/24", "dev", name)
        ip("-n", name, "link", "set", name, "mtu", "9000", "txqueuelen", "10000", "up")
        yield device
    finally:
        ip("netns", "delete", name)


def connect(source, sink, alive, delay, bits_a_second):
    line = SimpleQueue()

    def take():
        free_at = 0
        with suppress(OSError):
            while packet := os.read(source, 2**16):
                if alive.is_set():
                    free_at = max(free_at, time.monotonic()) + 8 * len(packet) / bits_a_second
                    line.put((free_at + delay, packet))

    def give():
        while True:
            due, packet = line.get()
            time.sleep(max(due - time.monotonic(), 0))
            with suppress(OSError):
                os.write(sink, packet)

    for half in (take, give):
        threading.Thread(target=half, daemon=True).start()


@contextmanager
def line(run, delay, bits_a_second=float("inf")):
    """Start a federation with its leader at one end. Gives an event that is set while it is up."""
    hub, far, alive = f"hub{os.getpid()}", f"far{os.getpid()}", threading.Event()
    with namespace(hub, "192.0.2.1") as near_end, namespace(far, "192.0.2.2") as far_end:
        alive.set()
        connect(near_end, far_end, alive, delay, bits_a_second)
        connect(far_end, near_end, alive, delay, bits_a_second)
        run.table.pop("network", None)
        run.contact(run.leader)["address"] = "192.0.2.1:7443"
        for name in run.names:
            run.start(name, prefix=["ip", "netns", "exec", hub if name == run.leader else far])
        yield alive
