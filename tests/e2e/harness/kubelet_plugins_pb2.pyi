from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PluginInfo(_message.Message):
    __slots__ = ("type", "name", "supported_versions")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SUPPORTED_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    type: str
    name: str
    supported_versions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, type: _Optional[str] = ..., name: _Optional[str] = ..., supported_versions: _Optional[_Iterable[str]] = ...) -> None: ...

class Claims(_message.Message):
    __slots__ = ("claims",)
    class Claim(_message.Message):
        __slots__ = ("namespace", "uid", "name")
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        UID_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        namespace: str
        uid: str
        name: str
        def __init__(self, namespace: _Optional[str] = ..., uid: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    claims: _containers.RepeatedCompositeFieldContainer[Claims.Claim]
    def __init__(self, claims: _Optional[_Iterable[_Union[Claims.Claim, _Mapping]]] = ...) -> None: ...

class Results(_message.Message):
    __slots__ = ("by_claim_uid",)
    class Device(_message.Message):
        __slots__ = ("requests", "pool", "name", "cdi_names")
        REQUESTS_FIELD_NUMBER: _ClassVar[int]
        POOL_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        CDI_NAMES_FIELD_NUMBER: _ClassVar[int]
        requests: _containers.RepeatedScalarFieldContainer[str]
        pool: str
        name: str
        cdi_names: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, requests: _Optional[_Iterable[str]] = ..., pool: _Optional[str] = ..., name: _Optional[str] = ..., cdi_names: _Optional[_Iterable[str]] = ...) -> None: ...
    class Result(_message.Message):
        __slots__ = ("devices", "error")
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        devices: _containers.RepeatedCompositeFieldContainer[Results.Device]
        error: str
        def __init__(self, devices: _Optional[_Iterable[_Union[Results.Device, _Mapping]]] = ..., error: _Optional[str] = ...) -> None: ...
    class ByClaimUidEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Results.Result
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Results.Result, _Mapping]] = ...) -> None: ...
    BY_CLAIM_UID_FIELD_NUMBER: _ClassVar[int]
    by_claim_uid: _containers.MessageMap[str, Results.Result]
    def __init__(self, by_claim_uid: _Optional[_Mapping[str, Results.Result]] = ...) -> None: ...

class Registration(_message.Message):
    __slots__ = ("version", "socket_name", "resource")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SOCKET_NAME_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    version: str
    socket_name: str
    resource: str
    def __init__(self, version: _Optional[str] = ..., socket_name: _Optional[str] = ..., resource: _Optional[str] = ...) -> None: ...

class Devices(_message.Message):
    __slots__ = ("devices",)
    class Device(_message.Message):
        __slots__ = ("id", "health")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        id: str
        health: str
        def __init__(self, id: _Optional[str] = ..., health: _Optional[str] = ...) -> None: ...
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Devices.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[Devices.Device, _Mapping]]] = ...) -> None: ...

class Containers(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Empty]
    def __init__(self, containers: _Optional[_Iterable[_Union[Empty, _Mapping]]] = ...) -> None: ...
