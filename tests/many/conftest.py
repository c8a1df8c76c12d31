import importlib
import sys

import pytest


@pytest.fixture
def load(folder, monkeypatch):
    """Writes modules into the working folder, and imports the last."""
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    names = set()

    def write_and_import(**sources):
        for name, source in sources.items():
            (folder / f"{name}.py").write_text(source)
            sys.modules.pop(name, None)
            names.add(name)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write_and_import
    for name in names:
        del sys.modules[name]
