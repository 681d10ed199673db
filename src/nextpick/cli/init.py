"""The command that writes a config."""

import os
import shlex
from pathlib import Path

from nextpick.errors import InputError
from nextpick.options import commands
from nextpick.options.config_writing import config_text, relative_to, without_passwords
from nextpick.options.fitting import RecommenderOptions
from nextpick.options.reading import ReadOptions
from nextpick.questions import OpenQuestions
from nextpick.runtime.progress import stage


def init(options: commands.Init) -> None:
    """Read the files, and write a config with what they mean and the questions that stay open."""
    file = Path(options.out).expanduser()
    if os.path.lexists(file):
        raise InputError(f"{file} exists already, and is left as it is. Remove it, or name another with --out.")
    if not file.parent.is_dir():
        raise InputError(f"Cannot write {file}: there is no folder {file.parent}.")
    from nextpick.io.reading import inferred_options
    from nextpick.recommender import Recommender
    from nextpick.runtime.memory import within_memory

    recommender = Recommender(options.task, **options.given(RecommenderOptions))
    with within_memory(recommender.memory), stage("Reading the files"):
        reading, questions = inferred_options(
            recommender.task, recommender.reading, options.logs, options.items, options.users
        )
    given = {
        name: value for name, value in options.given(commands.TopLevel).items() if name not in ReadOptions.model_fields
    }
    settled = {
        name: getattr(reading, name)
        for name, field in ReadOptions.model_fields.items()
        if getattr(reading, name) != field.default
    }
    written, variables = without_passwords({"model": options.model, **relative_to(file.parent, given), **settled})
    try:
        with file.open("x", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(config_text(written, questions))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    if questions:
        print(f"{OpenQuestions(questions)}\n")
    print(f"Wrote {file}.{' Answer the questions at its end.' if questions else ''}")
    if variables:
        print(f"It holds no password. Set {' and '.join(variables)} in the environment.")
    print(f"Next: nextpick fit --config {shlex.quote(str(file))}")
