"""Resolution of a model's files, in a directory or on Hugging Face."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from cade.errors import BackboneError
from fastad.extension.utils import get_error_message

_WEIGHTS_FILE_NAME = "model.safetensors"
MODEL_FILE_NAMES = ("config.json", "preprocessor_config.json", _WEIGHTS_FILE_NAME)


def resolve_model_files(name: str, file_names: Sequence[str]) -> list[Path]:
    """Return the paths of `file_names` in the directory or Hugging Face model `name`.

    A cached model is used without a request, so a new upstream revision cannot invalidate a run.

    Raises:
        BackboneError: A file is missing, or cannot be downloaded.
    """
    if os.path.isdir(name):
        for file_name in file_names:
            if not Path(name, file_name).is_file():
                raise BackboneError(f"{name}: the directory has no {file_name}")
        return [Path(name, file_name) for file_name in file_names]
    if os.path.isfile(name):
        raise BackboneError(f"{name}: expected a model's directory, got a file")
    if os.path.isabs(name) or name.startswith("."):
        raise BackboneError(f"{name}: no such file or directory")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths: list[Path] = []
    try:
        for file_name in file_names:
            if not isinstance(path := try_to_load_from_cache(name, file_name), str):
                if file_name == _WEIGHTS_FILE_NAME:
                    print(f"note: downloading {name} from Hugging Face, once", file=sys.stderr)
                revision = paths[0].parent.name if paths else None  # of the files before it
                path = hf_hub_download(name, file_name, revision=revision)
            paths.append(Path(path))
    except Exception as error:  # includes the exceptions of its HTTP client
        raise create_backbone_error(
            f"{name}: not a directory, and the download from Hugging Face failed", error
        ) from error
    return paths


def create_backbone_error(message: str, error: Exception) -> BackboneError:
    """Return an error with `message` and the first line of its cause, `error`."""
    cause = get_error_message(error).strip().partition("\n")[0]
    return BackboneError(f"{message} ({cause})")
