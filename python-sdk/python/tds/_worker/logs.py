"""The log of a worker whose app has set up none."""

import logging


def configure_logging(level: int | str) -> None:
    """Call it after the app's import: it does nothing if the app has configured `logging`."""
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
