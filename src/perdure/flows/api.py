"""A Prefect server's process. It ends when the process that started it does, even by SIGKILL."""

import gc
import os
import socket
import sys
import threading


def main(descriptor: int, lasting: bool) -> None:
    gc.set_threshold(100_000, 20, 100)
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not lasting, final=True)
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="critical", lifespan="on", timeout_graceful_shutdown=2)
    )

    def follow_parent() -> None:
        os.read(0, 1)
        server.should_exit = True

    threading.Thread(target=follow_parent, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])
    gc.freeze()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "lasting")
