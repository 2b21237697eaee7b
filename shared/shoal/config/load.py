"""Read a configuration file."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from shoal.config.document import place_of, read_bytes
from shoal.config.model import Config
from shoal.config.yaml_file import parse_yaml
from shoal.errors import ShoalError
from shoal.validation import at, problems


class Loaded(NamedTuple):
    config: Config
    warnings: list[str]


def load_config(path: Path | str) -> Loaded:
    return build_config(read_yaml(path), path)


def read_yaml(path: Path | str) -> dict[str, Any]:
    return parse_yaml(read_bytes(Path(path)), Path(path))


def build_config(data: dict[str, Any], path: Path | str) -> Loaded:
    try:
        return Loaded(Config.model_validate(data), [])
    except ValidationError as error:
        lines = (place_of(data, w, Path(path)).says(at(w, c)) for w, c in problems(error))
        raise ShoalError("\n".join(lines)) from None
