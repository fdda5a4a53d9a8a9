"""Each file here describes one family's tiny models, by folder name, in its `MODELS`."""

import importlib
import pkgutil

from tiny_models import TinyModel


def all_models() -> dict[str, TinyModel]:
    models: dict[str, TinyModel] = {}
    for family in pkgutil.iter_modules(__path__):
        models |= importlib.import_module(f"{__name__}.{family.name}").MODELS
    return models
