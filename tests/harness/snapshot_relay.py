"""A relay in front of a node's port, to catch a snapshot or a large request on its way however fast the machine is."""

import contextlib
import socket
import socketserver
import threading

from harness.cluster import LOOPBACK, Node, free_port

# More than a connection for heartbeats carries in a test, and less than a snapshot.
FAULT_AT_BYTES = 3 << 20


class HoldingRelay(socketserver.ThreadingTCPServer):
    """Passes connections on to `target`, and holds back what any one sends past `FAULT_AT_BYTES` until `released`."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port: int, target: tuple[str, int]) -> None:
        super().__init__((LOOPBACK, port), _Connection)
        self.target = target
        self.holding = threading.Event()
        self.released = threading.Event()
        self.flip_a_bit = False
        """Whether to flip one bit, once, in what was held back."""

        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.released.set()
        self.shutdown()
        self.server_close()


class Relay(HoldingRelay):
    """Takes a stopped node's cluster port, and moves the node to another."""

    def __init__(self, node: Node) -> None:
        super().__init__(node.ports.cluster, (LOOPBACK, free_port()))
        node.env["WARREN__CLUSTER__LISTEN"] = f"{LOOPBACK}:{self.target[1]}"


class _Connection(socketserver.BaseRequestHandler):
    server: HoldingRelay

    def handle(self) -> None:
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as node:
            replies = threading.Thread(target=self._copy, args=[node, self.request], daemon=True)
            replies.start()
            self._copy(self.request, node)
            replies.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        relay, copied = self.server, 0
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := bytearray(source.recv(1 << 16)):
                copied += len(data)
                if copied > FAULT_AT_BYTES:
                    relay.holding.set()
                    relay.released.wait()
                    if relay.flip_a_bit:
                        relay.flip_a_bit = False
                        data[len(data) // 2] ^= 0x10
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
