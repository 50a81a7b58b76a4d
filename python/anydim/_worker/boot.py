"""The script that the lab runs with `python -c`. The source of the other modules arrives in the first request."""

import sys

# `-c` puts the working folder first on the path, where a stray json.py or torch.py would be taken for the real one.
sys.path[:] = filter(None, sys.path)

import importlib.util  # noqa: E402
import json  # noqa: E402
import socket  # noqa: E402
from importlib.machinery import ModuleSpec  # noqa: E402
from types import ModuleType  # noqa: E402
from typing import Any  # noqa: E402

CHANNEL_DESCRIPTOR = 3
PACKAGE = "_anydim_worker"


class SourceImporter:
    """Imports the package's modules from text."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = {f"{PACKAGE}.{name[:-3]}".replace(".__init__", ""): text for name, text in sources.items()}

    def find_spec(self, name: str, *_: Any) -> "ModuleSpec | None":
        loader: Any = self
        return ModuleSpec(name, loader, is_package=name == PACKAGE) if name in self.sources else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


def main() -> None:
    channel = socket.socket(fileno=CHANNEL_DESCRIPTOR).makefile("rwb")
    greeting = json.loads(channel.readline())
    importer: Any = SourceImporter(greeting["sources"])
    sys.meta_path.insert(0, importer)
    importlib.import_module(f"{PACKAGE}.serve").serve(channel, greeting)


if __name__ == "__main__":
    main()
