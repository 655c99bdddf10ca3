"""What a task's result depends on, as a value. `cache.manifests` gathers it."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from longpole.files.packing import digest_of
from longpole.files.tree import Listing
from longpole.model.reasons import Reason
from longpole.model.spec import Command, Files


class Manifest(NamedTuple):
    """What a task declares, as it is now. Labels, such as "variable MODE", name a change to the user."""

    task: int
    name: str
    files: Files = Files()
    command: Command | None = None  # With the values of its needs filled in.
    definition: Mapping[str, object] = MappingProxyType({})  # By label. It is only ever stored as digests.
    needs: Mapping[str, bytes] = MappingProxyType({})  # By label.
    inputs: Sequence[Listing] = ()  # Declared inputs, scripts, and the files that it edits in place.
    # The project's files that the command names as programs. Observation finds those of a cacheable one.
    scripts: Sequence[str] = ()
    # The digest of its definition, needs and inputs. None if it is not cacheable, or one of them is not known.
    key: bytes | None = None
    # Why the cache has no say, or in a prediction, why the key is not known yet.
    obstacles: Sequence[Reason] = ()
    # In a prediction, what earlier tasks have yet to settle: labels, and patterns of files.
    unknown: Collection[str] = ()
    unsettled: Sequence[str] = ()
    ordinal: int = 0  # Tells equal calls of one run apart, so that each has a key and a result of its own.

    def parts(self) -> dict[str, bytes]:
        """The definition and needs as short digests, which are enough to tell what changed."""
        return {label: digest_of(data)[:8] for label, data in (*self.definition.items(), *self.needs.items())}

    def input_digests(self) -> dict[str, bytes]:
        return {path: digest for listing in self.inputs for path, digest in listing.digests.items()}
