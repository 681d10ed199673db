"""What the data leaves open. All questions are asked together, each with answers that are ready to paste."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tomli_w

from nextpick.errors import InputError

_OF_THESE_FILES = ("until", "force")  # in a config, these must not reach the files of later updates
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
            first, *others = as_config(answer).split("\n")
            lines += [f"{'in the config:':>23} {first}", *(" " * 24 + line for line in others)]
        return "\n".join(lines)


class OpenQuestions(InputError):
    """The data can be read in several ways, and nothing was done. `questions` has the answers to choose from."""

    def __init__(self, questions: Sequence[Question]) -> None:
        super().__init__(list(questions))
        self.questions = list(questions)

    def __str__(self) -> str:
        count = "1 question needs" if len(self.questions) == 1 else f"{len(self.questions)} questions need"
        numbered = [f"{number}. {question}" for number, question in enumerate(self.questions, 1)]
        if len(numbered) > 1:
            numbered.append(f"The first answers together: {as_flags(self.likeliest)}")
        return "\n\n".join([f"{count} an answer. The likeliest stands first: check it before you use it.", *numbered])

    @property
    def likeliest(self) -> dict[str, Any]:
        """The first answer of each question, in one."""
        merged: dict[str, Any] = {}
        for question in self.questions:
            for name, value in question.answers[0].items():
                if name in merged and isinstance(value, dict):
                    value = merged[name] | value
                elif name in merged and isinstance(value, list):
                    value = list(dict.fromkeys(merged[name] + value))
                merged[name] = value
        return merged


@contextmanager
def gathering(questions: list[Question]) -> Iterator[None]:
    """If the block ends with open questions, add them to these `questions` and go on."""
    try:
        yield
    except OpenQuestions as more:
        questions += more.questions


def as_flags(answer: Answer) -> str:
    """An `answer` as it is typed in a shell."""
    words = []
    for name, value in answer.items():
        words.append(f"--{name.replace('_', '-')}")
        if isinstance(value, Mapping):
            value = [f"{key}={part}" for key, part in value.items()]
        if value is not True:
            words.append(",".join(value) if isinstance(value, list | tuple) else str(value))
    return shlex.join(words)


def as_config(answer: Answer) -> str:
    """An `answer` as lines of TOML."""
    lines = []
    for name, value in answer.items():
        tables = ("fit.", "evaluate.") if name in _OF_THESE_FILES else ("",)
        lines += [f"{table}{name} = {_inline(value)}" for table in tables]
    return "\n".join(lines)


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(tomli_w.dumps({key: part}).strip() for key, part in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").strip()
