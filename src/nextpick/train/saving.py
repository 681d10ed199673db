"""Save a model beside the one before it, and go back to that. Neither may keep an erased user."""

from dataclasses import replace
from pathlib import Path

from nextpick.data.erasure import Erased
from nextpick.errors import ModelError, NextpickError
from nextpick.model import store
from nextpick.model.cache_folder import note_cache, remove_cache
from nextpick.model.erasures import read_erased, write_erased
from nextpick.model.model import Model
from nextpick.runtime.progress import counted, logger, stage
from nextpick.runtime.spill import remove_abandoned
from nextpick.runtime.stored_files import mapping_if_need_be
from nextpick.train.updating import holds_erased_ids, without_erased_users


def saved(model: Model, path: str | Path) -> Model:
    """Save the `model` at `path`, and return what was saved.

    That is without the users who are erased in that folder. It is an error if files that hold them remain there,
    or if the folder's model has changed since this one was loaded from it or last saved to it.
    """
    with store.writing(path) as folder:
        _check_unchanged(model, path)
        note_cache(folder)
        erased_in_folder = Erased(read_erased(path))
        erased = (erased_in_folder | model.erased) - model.readmitted
        known_users = len(model.data.users)
        model = without_erased_users(replace(model, erased=erased))
        if removed := known_users - len(model.data.users):
            logger.info("Removing %s erased in %s", counted(removed, "user"), path)
        write_erased(path, erased.digests)  # first, so that no failure can lose a request
        amends = model.amends is not None and model.amends == store.current_id(path)
        model_id, leftovers = model.save(path, "current" if amends else "next")
        if model.forgot or erased - erased_in_folder:
            _check_removed([*leftovers, *_erase_in_previous(path), *remove_cache(path)])
    origins = model.origins | {store.resolved(path): model_id}
    return replace(model, readmitted=Erased(), id=model_id, amends=None, origins=origins)


def roll_back(path: str | Path) -> str:
    """Let the previous model at `path` and the current one change places, and return the id of the one now in use."""
    with store.locked(path):
        leftovers = _without_erased(path)  # this also shows that it loads
        store.swap(path)
        if read_erased(path):  # a killed erasure may have reached neither model
            leftovers += _erase_in_previous(path)
        _check_removed(leftovers)
        return str(store.current_id(path))


def _check_unchanged(model: Model, path: str | Path) -> None:
    expected = model.origins.get(store.resolved(path))
    current = store.current_id(path)
    if expected and current and current != expected:
        raise ModelError(
            f"The model in {path} has changed since this one was loaded from it or saved to it: it was {expected}, "
            f"and is now {current}. Saving would undo that change, so nothing was saved. "
            "Load the model again and repeat your update, or save this one in another folder."
        )


def _erase_in_previous(path: str | Path) -> list[Path]:
    """Returns the folders that could not be removed."""
    if not store.has_previous(path):
        return []
    try:
        return _without_erased(path)
    except NextpickError as error:
        logger.warning("Removing the previous model, since users cannot be erased in it. %s", error)
        return store.drop_previous(path)


def _without_erased(path: str | Path) -> list[Path]:
    with mapping_if_need_be():
        previous = Model.load(path, previous=True)
    if not holds_erased_ids(previous):
        return []
    with stage("Erasing in the previous model"):
        purged = without_erased_users(previous)
        del previous  # some systems cannot remove a file that is mapped
        return purged.save(path, "previous").leftovers


def _check_removed(leftovers: list[Path]) -> None:
    remove_abandoned()
    if remaining := sorted({str(folder) for folder in leftovers if folder.exists()}):
        raise ModelError(
            "The model is saved without the forgotten users, but their data is still in "
            f"{', '.join(remaining)}, which could not be removed. Close any program that has files "
            "open there, and delete what is named."
        )
