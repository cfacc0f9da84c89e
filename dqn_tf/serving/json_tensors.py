"""Converts between TF Serving's JSON for predictions and arrays.

Nested lists of numbers never become Python objects, which would take many times the memory of the
text, and three times as long.
"""

import functools
import math
import re
from collections.abc import Buffer, Sequence
from types import GenericAlias
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pybase64
from numpy.typing import NDArray

from ..errors import InputError
from ..policies.backends.signatures import InputLayout
from ..types import Arrays
from .servable import BYTES_SIGNATURE, DEFAULT_SIGNATURE, STRING_LAYOUT, Servable, check_shape
from .service import prepare_inputs

_WHITESPACE = b" \t\r\n"
_INTEGER_CHARACTERS = b"0123456789-"
_FLOAT_CHARACTERS = _INTEGER_CHARACTERS + b"+.eE"
_MAX_RANK = 8
_JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
# The start of an object, or of a list of objects, that is not a base64 value.
_NAMED_COLUMNS = re.compile(rb'\{(?!\s*"b64"\s*:\s*")')
_NAMED_ROWS = re.compile(rb"\[\s*" + _NAMED_COLUMNS.pattern)


class _Body(msgspec.Struct):
    signature_name: str = ""
    instances: msgspec.Raw = msgspec.Raw()
    inputs: msgspec.Raw = msgspec.Raw()


class _Base64Value(msgspec.Struct, forbid_unknown_fields=True):
    b64: str


_BODY_DECODER = msgspec.json.Decoder(_Body)
_STRINGS_DECODER = msgspec.json.Decoder(list[str | _Base64Value])


class PredictRequest(NamedTuple):
    signature_name: str
    inputs: Arrays
    is_row_format: bool


def decode_request(servable: Servable, data: bytes) -> PredictRequest:
    """Parses and validates a request body. Raises `InputError` or `RequestError`."""
    request = _decode_base64_request(servable, data) or _decode_any_request(servable, data)
    return request._replace(inputs=prepare_inputs(servable, request.signature_name, request.inputs))


def encode_response(outputs: Arrays, is_row_format: bool) -> bytes:
    columns = {
        name: [value.decode() for value in tensor] if tensor.dtype == object else tensor.tolist()
        for name, tensor in outputs.items()
    }
    result: Any = columns
    if len(columns) == 1:  # TF Serving omits the name of a single output.
        (result,) = columns.values()
    elif is_row_format:
        rows = zip(*columns.values(), strict=True)
        result = [dict(zip(columns, row, strict=True)) for row in rows]
    return msgspec.json.encode({"predictions" if is_row_format else "outputs": result})


def _decode_any_request(servable: Servable, data: bytes) -> PredictRequest:
    body = _decode_json(_BODY_DECODER, data, "The request body")
    is_row_format = len(body.instances) > 0
    if is_row_format == (len(body.inputs) > 0):
        raise InputError('The request body must have either "instances" or "inputs".')
    signature_name = body.signature_name or DEFAULT_SIGNATURE
    layouts = servable.get_input_layouts(signature_name)
    columns = _split_columns(body.instances or body.inputs, tuple(layouts), is_row_format)
    inputs = {
        name: _parse_strings(name, text) if x == STRING_LAYOUT else _parse_numbers(name, text, x)
        for (name, x), text in zip(layouts.items(), columns, strict=True)
    }
    return PredictRequest(signature_name, inputs, is_row_format)


def _decode_base64_request(servable: Servable, data: bytes) -> PredictRequest | None:
    """Parses the usual forms of a `from_bytes` request in one pass, and returns None for others."""
    names = tuple(servable.get_input_layouts(BYTES_SIGNATURE))
    try:
        body = _make_base64_decoder(names).decode(data)
    except _JSON_ERRORS:
        return None
    is_row_format = body.instances is not msgspec.UNSET
    if is_row_format == (body.inputs is not msgspec.UNSET) or (is_row_format and len(names) > 1):
        return None
    columns = [body.instances] if is_row_format else msgspec.structs.astuple(body.inputs)
    inputs = {name: _decode_entries(name, x) for name, x in zip(names, columns, strict=True)}
    return PredictRequest(BYTES_SIGNATURE, inputs, is_row_format)


@functools.cache
def _make_base64_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    columns = _define_inputs_struct(names, list[_Base64Value], forbid_unknown_fields=True)
    fields: list[Any] = [
        ("signature_name", Literal["from_bytes"]),
        ("instances", list[_Base64Value], msgspec.UNSET),
        ("inputs", columns, msgspec.UNSET),
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Body", fields))


def _decode_json[T](decoder: msgspec.json.Decoder[T], text: Buffer, subject: str) -> T:
    try:
        return decoder.decode(text)
    except msgspec.ValidationError as error:
        raise InputError(f"{subject} is invalid: {error!s:.200}.") from error
    except _JSON_ERRORS as error:
        raise InputError(
            f"{subject} is not valid JSON with finite numbers: {error!s:.200}."
        ) from error


def _split_columns(text: Buffer, names: tuple[str, ...], is_row_format: bool) -> Sequence[Buffer]:
    """Returns the JSON of each input's batch. Naming a single input is optional."""
    if not (_NAMED_ROWS if is_row_format else _NAMED_COLUMNS).match(text):
        if len(names) > 1:
            raise InputError(f"Expected the named inputs {list(names)}, received an unnamed value.")
        return [text]
    subject = f"The value for the named inputs {list(names)}"
    value = _decode_json(_make_named_decoder(names, is_row_format), text, subject)
    if not is_row_format:
        return msgspec.structs.astuple(value)
    columns = zip(*map(msgspec.structs.astuple, value), strict=True)
    return [b"[%b]" % b",".join(column) for column in columns]


@functools.cache
def _make_named_decoder(names: tuple[str, ...], is_row_format: bool) -> msgspec.json.Decoder[Any]:
    # TF Serving ignores an unknown key in the column format only.
    struct = _define_inputs_struct(names, msgspec.Raw, forbid_unknown_fields=is_row_format)
    return msgspec.json.Decoder(GenericAlias(list, struct) if is_row_format else struct)


def _define_inputs_struct(
    names: Sequence[str], value_type: Any, forbid_unknown_fields: bool
) -> Any:
    renames = {f"input_{index}": name for index, name in enumerate(names)}
    fields = [(field_name, value_type) for field_name in renames]
    return msgspec.defstruct(
        "Inputs", fields, rename=renames, forbid_unknown_fields=forbid_unknown_fields
    )


def _parse_strings(name: str, text: Buffer) -> NDArray[Any]:
    subject = f'{name}, a list of strings or of {{"b64": BASE64}},'
    return _decode_entries(name, _decode_json(_STRINGS_DECODER, text, subject))


def _decode_entries(name: str, entries: Sequence[str | _Base64Value]) -> NDArray[Any]:
    check_shape(name, [len(entries)], STRING_LAYOUT)
    try:
        values = [x.encode() if isinstance(x, str) else _decode_base64(x.b64) for x in entries]
    except ValueError as error:
        raise InputError(f"An entry of {name} is not valid base64: {error}.") from error
    return np.array(values, object)


def _decode_base64(text: str) -> bytes:
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:  # TF Serving also accepts line breaks and missing padding.
        data = text.encode().translate(None, _WHITESPACE)
        return pybase64.b64decode(data + b"=" * (-len(data) % 4), validate=True)


def _parse_numbers(name: str, raw_text: Buffer, layout: InputLayout) -> NDArray[Any]:
    """Returns an int64 or float64 batch from text that is known to be valid JSON."""
    text, is_float = bytes(raw_text), layout.dtype == "float32"
    # Without its numbers, a valid batch is a regular pattern of brackets and commas.
    number_characters = _FLOAT_CHARACTERS if is_float else _INTEGER_CHARACTERS
    pattern = text.translate(None, number_characters + _WHITESPACE)
    if pattern.translate(None, b"[],"):
        expected = "numbers" if is_float else "integers"
        actual = text[:80].decode(errors="replace")
        raise InputError(f"{name} must contain only {expected}, received {actual}...")
    shape = _infer_shape(pattern)
    check_shape(name, shape, layout)
    # Counting first bounds the size of the expected pattern by that of the request.
    if pattern.count(b",") + 1 == math.prod(shape) and pattern == _make_pattern(shape):
        numbers = text.translate(None, b"[]" + _WHITESPACE)
        if b",," not in b",%b," % numbers:  # `[]` has the same pattern as `[1]`.
            dtype = np.float64 if is_float else np.int64
            return np.fromstring(numbers, dtype, sep=",").reshape(shape)
    raise InputError(f"{name} must have the shape {shape}, received a ragged or empty list.")


def _infer_shape(pattern: bytes) -> list[int]:
    """Returns the length of the first list at each depth."""
    prefix = pattern[:_MAX_RANK]
    rank = len(prefix) - len(prefix.lstrip(b"["))
    return [
        pattern.count(b"]" * (depth - 1) + b",", 0, pattern.find(b"]" * depth)) + 1
        for depth in range(rank, 0, -1)
    ]


def _make_pattern(shape: Sequence[int]) -> bytes:
    pattern = b""
    for size in reversed(shape):
        pattern = b"[%b]" % b",".join([pattern] * size)
    return pattern
