from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("sizes", "ticket", "fine", "returning", "restarted", "failed", "challenge", "hello", "welcome", "opening", "step", "request", "consult", "reply", "declined", "closing", "goodbye", "result")
    SIZES_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    FINE_FIELD_NUMBER: _ClassVar[int]
    RETURNING_FIELD_NUMBER: _ClassVar[int]
    RESTARTED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    OPENING_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    CONSULT_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    CLOSING_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    ticket: bytes
    fine: bool
    returning: bool
    restarted: bool
    failed: bool
    challenge: bytes
    hello: Hello
    welcome: bytes
    opening: Opening
    step: int
    request: Empty
    consult: Empty
    reply: Empty
    declined: str
    closing: Closing
    goodbye: Empty
    result: Closing
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., ticket: _Optional[bytes] = ..., fine: _Optional[bool] = ..., returning: _Optional[bool] = ..., restarted: _Optional[bool] = ..., failed: _Optional[bool] = ..., challenge: _Optional[bytes] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., welcome: _Optional[bytes] = ..., opening: _Optional[_Union[Opening, _Mapping]] = ..., step: _Optional[int] = ..., request: _Optional[_Union[Empty, _Mapping]] = ..., consult: _Optional[_Union[Empty, _Mapping]] = ..., reply: _Optional[_Union[Empty, _Mapping]] = ..., declined: _Optional[str] = ..., closing: _Optional[_Union[Closing, _Mapping]] = ..., goodbye: _Optional[_Union[Empty, _Mapping]] = ..., result: _Optional[_Union[Closing, _Mapping]] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Hello(_message.Message):
    __slots__ = ("verify_key", "roster", "signature", "revision")
    VERIFY_KEY_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    verify_key: bytes
    roster: bytes
    signature: bytes
    revision: int
    def __init__(self, verify_key: _Optional[bytes] = ..., roster: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., revision: _Optional[int] = ...) -> None: ...

class Opening(_message.Message):
    __slots__ = ("task", "round", "attempt")
    TASK_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    task: bytes
    round: int
    attempt: bytes
    def __init__(self, task: _Optional[bytes] = ..., round: _Optional[int] = ..., attempt: _Optional[bytes] = ...) -> None: ...

class Closing(_message.Message):
    __slots__ = ("attempt", "included", "reason", "contributors")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    INCLUDED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTORS_FIELD_NUMBER: _ClassVar[int]
    attempt: bytes
    included: bool
    reason: str
    contributors: bytes
    def __init__(self, attempt: _Optional[bytes] = ..., included: _Optional[bool] = ..., reason: _Optional[str] = ..., contributors: _Optional[bytes] = ...) -> None: ...
