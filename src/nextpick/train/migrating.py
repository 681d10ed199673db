"""A stored model whose parts have changed is trained again on the log that it holds."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nextpick.errors import OutdatedModel
from nextpick.model import store
from nextpick.model.cache_folder import remove_cache
from nextpick.model.model import Ingredients, Model
from nextpick.runtime.stored_files import mapping_if_need_be
from nextpick.train import train
from nextpick.train.saving import saved


def migrate(path: str | Path) -> bool:
    """Bring the model in the folder at `path` up to the installed parts, and say whether it needed that."""
    with store.locked(path), mapping_if_need_be():
        with suppress(OutdatedModel):
            Model.load(path)
            return False
        saved(_trained_again(Ingredients.load(path)), path)
        remove_cache(path)  # its signals are those of the code that is gone
    return True


def _trained_again(stored: Ingredients) -> Model:
    model = train(stored.data, stored.task, stored.recipe, stored.options.seed)
    summary = model.summary.model_copy(update={"account": stored.summary.account})
    return replace(model, summary=summary, options=stored.options)
