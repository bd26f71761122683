"""The schemas of the stored formats, which docs/formats.md describes.

Each stored name is a string literal, so an attribute can be renamed freely. The order of a schema's
fields is the order of its JSON keys or array items, on which checksums and hashes depend.

The `json` module reads and writes the text. Unlike msgspec's codec, it accepts the lone surrogates
of file names that are not UTF-8, and its escaping and float format are those of existing files.
"""

from typing import Any

import msgspec


def encode_json(value: object) -> Any:
    """Return `value` as built-in types for `json.dumps`, with each schema's stored names."""
    return msgspec.to_builtins(value, enc_hook=lambda numpy_scalar: numpy_scalar.item())


def decode_json[Schema](value: object, schema: type[Schema]) -> Schema:
    """Validate the output of `json.loads`, and return it as an instance of `schema`.

    Unknown keys are ignored, and a whole number such as 2.0 is accepted as an integer.

    Raises:
        ValueError: `value` does not match `schema`. The message names the field.
    """
    return msgspec.convert(value, schema, strict=False)
