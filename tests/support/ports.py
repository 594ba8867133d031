import socket


def reserve_port() -> socket.socket:
    """Keeps a port from other tests. The server can still bind it, as this socket never listens."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    reservation.bind(("127.0.0.1", 0))
    return reservation
