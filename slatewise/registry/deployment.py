"""What is deployed, and which model a user gets."""

import hashlib

from msgspec import Struct

INCOMING = "incoming"  # in place of a version: the caller's own order


class Experiment(Struct, frozen=True):
    id: int
    control: str
    challenger: str
    share: float
    started: int
    stopped: int | None = None

    def version_for(self, user_id: str) -> str:
        """The same for a user throughout this experiment, and unrelated to their arm in any other."""
        digest = hashlib.blake2b(f"{self.id}:{user_id}".encode(), digest_size=8).digest()
        return self.challenger if int.from_bytes(digest) < self.share * 2**64 else self.control


class Deployment(Struct, frozen=True):
    serving: str | None = None
    experiment: Experiment | None = None
    refused: bool = False  # no model is serving, and the gate has refused one

    @property
    def challenger(self) -> str | None:
        return self.experiment.challenger if self.experiment else None

    def version_for(self, user_id: str) -> str | None:
        return self.experiment.version_for(user_id) if self.experiment else self.serving

    def model_for(self, user_id: str) -> str | None:
        """The model that encodes and scores for the user. In the `incoming` arm that is the serving one."""
        version = self.version_for(user_id)
        return self.serving if version == INCOMING else version

    @property
    def models(self) -> list[str]:
        return [version for version in (self.serving, self.challenger) if version and version != INCOMING]
