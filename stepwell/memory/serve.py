"""Running the memory service."""

from pathlib import Path
from typing import Any

import uvicorn

from stepwell.config.settings import Settings
from stepwell.memory.app import create_app
from stepwell.memory.index.index import Index


def serve_on_socket(settings: Settings, path: Path) -> None:
    _serve(settings, uds=str(path))


def serve_on_port(settings: Settings, host: str, port: int) -> None:
    _serve(settings, host=host, port=port)


def _serve(settings: Settings, **address: Any) -> None:
    uvicorn.run(
        create_app(Index.open(settings), settings),
        log_config=None,
        access_log=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        **address,
    )
