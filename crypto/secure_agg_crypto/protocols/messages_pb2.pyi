from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("context", "start", "keys", "key_list", "shares", "delivery", "upload", "survivors", "confirmation", "confirmations", "revealed", "open", "opened", "collect", "submission", "forward", "verdict", "release", "released")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    KEY_LIST_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    SURVIVORS_FIELD_NUMBER: _ClassVar[int]
    CONFIRMATION_FIELD_NUMBER: _ClassVar[int]
    CONFIRMATIONS_FIELD_NUMBER: _ClassVar[int]
    REVEALED_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    COLLECT_FIELD_NUMBER: _ClassVar[int]
    SUBMISSION_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    context: bytes
    start: Empty
    keys: Keys
    key_list: KeyList
    shares: Shares
    delivery: Delivery
    upload: Empty
    survivors: Survivors
    confirmation: Signature
    confirmations: Signatures
    revealed: Revealed
    open: Setup
    opened: Empty
    collect: Setup
    submission: Submission
    forward: Submission
    verdict: Verdict
    release: Release
    released: Empty
    def __init__(self, context: _Optional[bytes] = ..., start: _Optional[_Union[Empty, _Mapping]] = ..., keys: _Optional[_Union[Keys, _Mapping]] = ..., key_list: _Optional[_Union[KeyList, _Mapping]] = ..., shares: _Optional[_Union[Shares, _Mapping]] = ..., delivery: _Optional[_Union[Delivery, _Mapping]] = ..., upload: _Optional[_Union[Empty, _Mapping]] = ..., survivors: _Optional[_Union[Survivors, _Mapping]] = ..., confirmation: _Optional[_Union[Signature, _Mapping]] = ..., confirmations: _Optional[_Union[Signatures, _Mapping]] = ..., revealed: _Optional[_Union[Revealed, _Mapping]] = ..., open: _Optional[_Union[Setup, _Mapping]] = ..., opened: _Optional[_Union[Empty, _Mapping]] = ..., collect: _Optional[_Union[Setup, _Mapping]] = ..., submission: _Optional[_Union[Submission, _Mapping]] = ..., forward: _Optional[_Union[Submission, _Mapping]] = ..., verdict: _Optional[_Union[Verdict, _Mapping]] = ..., release: _Optional[_Union[Release, _Mapping]] = ..., released: _Optional[_Union[Empty, _Mapping]] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Keys(_message.Message):
    __slots__ = ("client", "share_key", "mask_key", "signature")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    SHARE_KEY_FIELD_NUMBER: _ClassVar[int]
    MASK_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    client: int
    share_key: bytes
    mask_key: bytes
    signature: bytes
    def __init__(self, client: _Optional[int] = ..., share_key: _Optional[bytes] = ..., mask_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class KeyList(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[Keys]
    def __init__(self, keys: _Optional[_Iterable[_Union[Keys, _Mapping]]] = ...) -> None: ...

class Shares(_message.Message):
    __slots__ = ("boxes", "commitment")
    BOXES_FIELD_NUMBER: _ClassVar[int]
    COMMITMENT_FIELD_NUMBER: _ClassVar[int]
    boxes: _containers.RepeatedScalarFieldContainer[bytes]
    commitment: bytes
    def __init__(self, boxes: _Optional[_Iterable[bytes]] = ..., commitment: _Optional[bytes] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("senders", "boxes")
    SENDERS_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    senders: _containers.RepeatedScalarFieldContainer[int]
    boxes: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, senders: _Optional[_Iterable[int]] = ..., boxes: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Survivors(_message.Message):
    __slots__ = ("bitmap",)
    BITMAP_FIELD_NUMBER: _ClassVar[int]
    bitmap: bytes
    def __init__(self, bitmap: _Optional[bytes] = ...) -> None: ...

class Signature(_message.Message):
    __slots__ = ("client", "signature")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    client: int
    signature: bytes
    def __init__(self, client: _Optional[int] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Signatures(_message.Message):
    __slots__ = ("signatures",)
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    signatures: _containers.RepeatedCompositeFieldContainer[Signature]
    def __init__(self, signatures: _Optional[_Iterable[_Union[Signature, _Mapping]]] = ...) -> None: ...

class Revealed(_message.Message):
    __slots__ = ("owners", "shares")
    OWNERS_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    owners: _containers.RepeatedScalarFieldContainer[int]
    shares: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, owners: _Optional[_Iterable[int]] = ..., shares: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Setup(_message.Message):
    __slots__ = ("public_key",)
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    def __init__(self, public_key: _Optional[bytes] = ...) -> None: ...

class Submission(_message.Message):
    __slots__ = ("client",)
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    client: int
    def __init__(self, client: _Optional[int] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("client", "refusal")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    client: int
    refusal: str
    def __init__(self, client: _Optional[int] = ..., refusal: _Optional[str] = ...) -> None: ...

class Release(_message.Message):
    __slots__ = ("bitmap", "submissions")
    BITMAP_FIELD_NUMBER: _ClassVar[int]
    SUBMISSIONS_FIELD_NUMBER: _ClassVar[int]
    bitmap: bytes
    submissions: bytes
    def __init__(self, bitmap: _Optional[bytes] = ..., submissions: _Optional[bytes] = ...) -> None: ...
