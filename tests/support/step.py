"""Reads a step's log and files as the GitHub Actions runner does."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote


@dataclass
class Command:
    name: str
    properties: dict
    message: str


def commands_in(log):
    found = []
    for line in re.split(r"\r\n|\r|\n", log):
        new = re.match(r"::([^ :]*) ?(.*?)::(.*)", line.lstrip(), re.DOTALL)
        if parts := new or re.search(r"##\[([^ \]]*) ?(.*?)\](.*)", line, re.DOTALL):
            pairs = (pair.split("=", 1) for pair in parts[2].split(",") if "=" in pair)
            properties = {key: unquote(value) for key, value in pairs}
            found.append(Command(parts[1], properties, unquote(parts[3])))
    return found


def annotations_in(log, level="error"):
    return [command for command in commands_in(log) if command.name == level]


def read_outputs(path):
    outputs = {}
    lines = iter(Path(path).read_text().split("\n")[:-1])
    for line in lines:
        name, sign, value = re.fullmatch(r"([\w-]+)(=|<<)(.*)", line).groups()
        outputs[name] = value if sign == "=" else "\n".join(iter(lines.__next__, value))
    return outputs
