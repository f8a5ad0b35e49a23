"""Models and dataclasses as signals, and with bytes that are not text."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretBytes

from orchestrator import task
from orchestrator.definitions import payloads
from orchestrator.definitions.codec import Codec
from orchestrator.models import Message, Process
from orchestrator.operations import actions
from orchestrator.operations.record import By
from tests.support.scripted import start
from tests.test_definitions import arrives, call, typed
from tests.test_values import BERLIN, NINE

PNG = b"\x89PNG\xff\0"


class File(BaseModel):
    data: bytes


class Image(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    data: Annotated[bytes, Field(max_length=6, alias="Data")]
    at: datetime

    @pydantic.field_validator("data", mode="before")
    @classmethod
    def is_png(cls, data):
        assert data.startswith(b"\x89PNG")
        return data

    @pydantic.computed_field
    def size(self) -> int:
        return len(self.data)


@pydantic.dataclasses.dataclass
class Attachment:
    data: bytes | str


class Encoded(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    data: bytes


@dataclass
class Mail:
    raw: bytes
    files: dict[str, list[File]]
    encoded: Encoded


VALUES = [
    File(data=PNG),
    Image(Data=PNG, at=NINE),
    Attachment(PNG),
    Mail(PNG, {"a": [File(data=PNG), File(data=b"text")]}, Encoded(data=PNG)),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda each: type(each).__name__)
def test_bytes_arrive_as_an_argument_a_result_a_signal_and_an_update(engine, value):
    kind = type(value)

    @task(name="give back")
    def give_back(given: kind) -> kind:
        return given

    async def main(p):
        @p.on("compare")
        def compare(given: kind) -> bool:
            return given == value

        return await p.run(give_back, await p.signal("file", type=kind)) == value

    handle = start(main)
    assert handle.update("compare", value)
    handle.signal("file", value)
    assert handle.result()


def test_bytes_that_are_text_are_stored_as_the_releases_did():
    assert payloads.load(call(typed(File), File(data="é".encode())).input.text) == {"value": {"data": "é"}}


def test_a_stored_dict_that_looks_like_bytes_stays_a_dict():
    assert Codec("It", dict[str, str]).decode({"$base64": "AA=="}) == {"$base64": "AA=="}


def test_bytes_tell_debounced_calls_apart():
    debounced = typed(File).using(debounce=1)
    assert len({call(debounced, File(data=data)).debounce_key for data in (PNG, PNG, b"\xff")}) == 2


def test_secret_bytes_arrive(configure):
    configure(ENCRYPTION_KEYS=["k" * 32])
    key = pydantic.create_model("Key", secret=SecretBytes, data=bytes)
    assert arrives(typed(key), key(secret=PNG, data=PNG)) == key(secret=PNG, data=PNG)


def test_a_signals_model_keeps_its_zone_with_a_type_and_is_json_without(engine):
    async def main(p):
        return [(await p.signal("typed", type=list[Image]))[0].at.tzinfo is BERLIN, await p.signal("plain")]

    handle = start(main)
    handle.signal("typed", [VALUES[1]])
    handle.signal("plain", File(data=b"text"))
    assert handle.result() == [True, {"data": "text"}]


def test_an_operator_can_signal_a_model_as_json(engine):
    async def main(p):
        return await p.signal("file", type=File) == File(data=PNG)

    handle = start(main)
    options = actions.check("signal", {"name": "file", "payload": {"data": {"$base64": "iVBOR_8A"}}})
    actions.apply_to_one("signal", Process, handle._id, By(), options)
    assert handle.result()


def test_a_signal_that_has_no_json_is_refused(engine):
    with pytest.raises(TypeError, match="cannot be stored as JSON"):
        start(lambda p: p.signal("file")).signal("file", [File(data=PNG), object()])


def test_a_signal_with_a_secret_that_the_last_release_stored_is_replayed(engine, configure):
    async def main(p):
        secret = await p.signal("key")
        await p.signal("go")
        return secret.get_secret_value()

    configure(ENCRYPTION_KEYS=["k" * 32])
    handle = start(main)
    handle.signal("key", pydantic.SecretStr("hidden"))
    Message.objects.filter(kind="signal").update(outcome="typed")
    engine.drain()
    handle.signal("go")
    assert handle.result() == "hidden"
