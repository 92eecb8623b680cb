"""The `files`, `audit` and `archive` sections: where data is kept outside the store, and for how long."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from gateway.settings.base import Seconds, Secret, Section, path_as_text, path_from


def _bucket_url(url: str) -> str:
    if not re.match(r"(s3|gs|az)://[^/@:]+(/|$)|file:///", url):
        raise ValueError("expected s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or file:///FOLDER")
    return url


def flag_as_text(value: object) -> object:
    return str(value).lower() if type(value) is bool else value


_StorageOptions = dict[str, Annotated[Secret, BeforeValidator(flag_as_text)]]


def _check_options(url: str, options: _StorageOptions) -> None:
    if options and url.startswith("file:"):
        raise ValueError("a folder takes no options")


class FileStorage(Section):
    """The object storage that holds the content of files."""

    url: Annotated[str, AfterValidator(_bucket_url)]
    """Files go to `s3://`, `gs://` or `az://` with a bucket and a path, or to `file:///` with a folder that all
    replicas share."""
    options: _StorageOptions = {}
    """These are obstore's configuration keys for the provider, such as its endpoint and credentials. Without them, the
    provider's usual environment variables or workload identity apply."""

    @model_validator(mode="after")
    def _a_folder_has_no_options(self) -> Self:
        _check_options(self.url, self.options)
        return self


class AuditSettings(Section):
    """How long the records of writes and decisions stay, and what they keep once their conversation is gone."""

    keep_arguments: bool = False
    """Audit records keep their arguments and the approver's reason after their conversation is deleted."""
    retention: Seconds | None = None
    """Audit records are deleted at this age. By default the top-level `retention` applies."""


def _folder_or_bucket(place: str, info: ValidationInfo) -> str:
    if "://" in place:
        return _bucket_url(place)
    return path_from(info.context["folder"] if info.context else Path(), place).absolute().as_uri()


class ArchiveSettings(Section):
    """Where old conversations and log rows go, and at what age."""

    to: Annotated[str, Field(min_length=1), BeforeValidator(path_as_text), AfterValidator(_folder_or_bucket)]
    """The archive is this folder, or this `s3://`, `gs://` or `az://` address. All replicas must reach the same one."""
    after: Seconds = 90 * 86400
    """A log row moves at this age, and so does a conversation that has been idle for this long."""
    options: _StorageOptions = {}
    """These give the storage's endpoint and credentials, as `files.options` does."""

    @property
    def storage(self) -> FileStorage:
        return FileStorage.model_construct(url=self.to, options=self.options)

    @model_validator(mode="after")
    def _is_storage(self) -> Self:
        _check_options(self.to, self.options)
        return self
