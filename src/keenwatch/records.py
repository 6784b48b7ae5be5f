"""The base class of everything that is stored in a model directory."""

from typing import dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True, dict=True, eq=False, forbid_unknown_fields=True):
    """An immutable, typed value with an explicit stored form.

    Fitted state names its stored key with `msgspec.field(name=...)`, so renaming a class or an
    attribute leaves the format unchanged. A hyperparameter is stored under its parameter name. A
    field that is added later needs a default. Event types and pool members also declare a `tag`,
    which is their stable key.

    `__post_init__` runs on loading too. It must raise `ValueError` for arrays whose shapes or
    indices would take a kernel out of bounds, because kernels do not check bounds.
    """

    @classmethod
    def get_key(cls) -> str:
        """Return the `tag` that the class declares."""
        return str(cls.__struct_config__.tag)

    def require(self, *conditions: object) -> None:
        """Raise `ValueError` unless all `conditions` on the record's arrays are true."""
        if not all(conditions):
            raise ValueError(f"the arrays of a {type(self).__name__} are inconsistent")
