"""The last guard before anything is written: a secret may be part of any task's name, path or message."""

from typing import Any

from longpole.files.packing import pack, unpack
from longpole.secrets.values import SECRETS


def masked(column: Any) -> Any:
    """Text, or bytes that may be packed data."""
    secrets = SECRETS.long
    if not (isinstance(column, str | bytes) and secrets.are_in(column)):
        return column
    if isinstance(column, str):
        return secrets.mask(column)
    if (data := unpack(column)) is None:
        return secrets.mask_bytes(column)
    return pack(secrets.mask_data(data))
