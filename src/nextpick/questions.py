"""What the data leaves open. All questions are asked together, each with answers that are ready to paste."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomli_w

from nextpick.errors import InputError

Answer = Mapping[str, Any]  # options by name, as `Recommender` takes them


@dataclass(frozen=True)
class Question:
    """One thing that only the user can say.

    Attributes:
        text: The file, the column and its values with their counts, and what is asked.
        answers: Each settles it. The likeliest comes first.
    """

    text: str
    answers: Sequence[Answer]

    def __str__(self) -> str:
        lines = [self.text]
        for number, answer in enumerate(self.answers):
            lines.append(f"  {'or' if number else '  '} {as_flags(answer)}")
            lines.append(textwrap.indent(f"in the config: {as_config(answer)}", " " * 9))
        return "\n".join(lines)


class OpenQuestions(InputError):
    """The data can be read in several ways, and nothing was done. `questions` has the answers to choose from."""

    def __init__(self, questions: Sequence[Question]) -> None:
        super().__init__(list(questions))
        self.questions = list(questions)

    def __str__(self) -> str:
        count = "1 question needs" if len(self.questions) == 1 else f"{len(self.questions)} questions need"
        numbered = [f"{number}. {question}" for number, question in enumerate(self.questions, 1)]
        return "\n\n".join([f"{count} an answer first. The likeliest answer stands first: check it.", *numbered])


def as_flags(answer: Answer) -> str:
    """An `answer` as it is typed in a shell."""
    words = []
    for name, value in answer.items():
        words.append(f"--{name.replace('_', '-')}")
        if isinstance(value, Mapping):
            value = [f"{key}={own}" for key, own in value.items()]
        if value is not True:
            words.append(",".join(value) if isinstance(value, list | tuple) else str(value))
    return shlex.join(words)


def as_config(answer: Answer) -> str:
    """An `answer` as lines of TOML, one for each option."""
    return "\n".join(f"{name} = {_inline(value)}" for name, value in answer.items())


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(tomli_w.dumps({key: own}).strip() for key, own in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").strip()
