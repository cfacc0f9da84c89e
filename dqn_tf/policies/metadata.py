"""The metadata that every kind of policy stores, so that users never repeat it."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from ..envs.spec import FACTORY_NAME, EnvironmentSpec
from ..errors import wrap_read_errors
from ..storage import schema


@dataclass(frozen=True)
class PolicyMetadata:
    """What is needed to run and evaluate a policy.

    Attributes:
        spec: The environment, its preprocessing and its actions.
        protocol: The name of the default evaluation protocol.
        origin: How the policy was trained and converted. It is informational only.
    """

    spec: EnvironmentSpec
    protocol: str
    origin: dict[str, Any]

    def to_json(self) -> str:
        """Returns the content of `description.json`."""
        record = {
            "format_version": schema.get_format_version(self.spec),
            "game": schema.encode_env_spec(self.spec),
            "protocol": self.protocol,
            "origin": self.origin,
        }
        return json.dumps(record, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> Self:
        """Parses the output of `to_json`. An `InputError` for invalid `text` names `source`."""
        with wrap_read_errors(source):
            record = schema.parse_record(text)
            schema.check_format_version(record, source)
            return cls(
                schema.decode_env_spec(schema.get_field(record, "game", dict)),
                schema.get_setting(record, "protocol", "evaluation.protocol"),
                schema.get_field(record, "origin", dict),
            )


def is_unidentified(spec: EnvironmentSpec) -> bool:
    """Whether `spec` is a factory's environment that was stored without a fingerprint."""
    return spec.name == FACTORY_NAME and not spec.fingerprint


def is_same_environment(first: EnvironmentSpec, second: EnvironmentSpec) -> bool:
    """Whether the specs are equal. A missing fingerprint matches any other."""
    if is_unidentified(first) or is_unidentified(second):
        first = replace(first, fingerprint=second.fingerprint)
    return first == second
