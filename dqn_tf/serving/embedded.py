"""The embedded server's life cycle: REST and gRPC on one event loop, and draining on a signal."""

import asyncio
import logging
import socket
import threading

import uvicorn

from .grpc_server import GrpcServer
from .listeners import format_address
from .rest_server import RestApplication
from .service import ModelService

logger = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 20
# Closing a connection at once would lose a request that is already on its way.
LAME_DUCK_SECONDS = 1
_KEEP_ALIVE_SECONDS = 120


class EmbeddedServer(uvicorn.Server):
    """`run([rest_listener])` serves until SIGINT, SIGTERM or `should_exit`, and closes `service`.

    Args:
        service: The model.
        grpc_listener: A socket that reserves the gRPC address, or None for REST only.
    """

    def __init__(self, service: ModelService, grpc_listener: socket.socket | None) -> None:
        config = uvicorn.Config(
            RestApplication(service),
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            workers=1,  # The default comes from an environment variable.
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=LAME_DUCK_SECONDS,
            timeout_graceful_shutdown=DRAIN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        self._service, self._grpc_listener = service, grpc_listener
        self._grpc_server: GrpcServer | None = None
        self._stop_event = threading.Event()
        self._poller = threading.Thread(
            target=service.manager.poll_versions, args=(self._stop_event,), daemon=True
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if self._grpc_listener:
            with self._grpc_listener:  # gRPC cannot adopt a socket.
                address = format_address(self._grpc_listener)
            self._grpc_server = GrpcServer(self._service)
            await self._grpc_server.start(address)
        await super().startup(sockets)
        self._poller.start()
        logger.info("Ready, with version %d.", max(self._service.manager.servables))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stop_event.set()
        # Refusing connections first lets each open one end with a complete response.
        for server in self.servers:
            server.close()
        logger.info("Stopping: finishing the requests in flight.")
        async with asyncio.TaskGroup() as group:
            group.create_task(super().shutdown(sockets))
            if self._grpc_server:
                lame_duck_seconds = self.config.timeout_lame_duck
                group.create_task(self._grpc_server.stop(lame_duck_seconds, DRAIN_TIMEOUT_SECONDS))
        self._service.close()
        self._poller.join()
