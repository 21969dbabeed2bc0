"""What clients may send, and its limits. An image is always in the request: no URL or path is ever followed."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from rayground.data.records import MAX_DESCRIPTION_CHARACTERS
from rayground.errors import UserError
from rayground.models.answer_format import DESCRIPTION, AnswerFormat

MAX_BODY_BYTES = 64 * 2**20
MAX_PAGE_FILE_BYTES = MAX_BODY_BYTES - 2**14  # The rest is for one description and the form's headers.
MAX_DESCRIPTIONS = 256
MAX_PROMPT_CHARACTERS = 20_000
MAX_MESSAGES = 1024

Description = Annotated[str, StringConstraints(pattern=r"\S", max_length=MAX_DESCRIPTION_CHARACTERS)]


class Descriptions(BaseModel):
    descriptions: list[Description] = Field(min_length=1, max_length=MAX_DESCRIPTIONS, examples=[["the title"]])


class GroundRequest(Descriptions):
    image: str = Field(description="The image file, in base64.")


class Place(BaseModel):
    point: list[float] | None = Field(description="x and y, in pixels of the image as it was sent")
    box: list[float] | None = Field(description="x1, y1, x2 and y2; null from a model that only points")


class GroundReply(BaseModel):
    results: list[Place]


class ImageUrl(BaseModel):
    url: str = Field(description="A data: URL.")


class Part(BaseModel):
    """A part with neither text nor an image, such as a refusal, is ignored."""

    type: str = Field(examples=["text", "image_url"])
    text: str | None = None
    image_url: ImageUrl | None = None


class Message(BaseModel):
    role: str = Field(examples=["user"])
    content: str | Annotated[list[Part], Field(max_length=64)] | None = None  # None beside tool calls

    @property
    def parts(self) -> list[Part]:
        return self.content if isinstance(self.content, list) else [Part(type="text", text=self.content)]

    @property
    def text(self) -> str:
        return "\n".join(part.text or "" for part in self.parts).strip()


class Prompt(BaseModel):
    """The text of the one message that is used. Other messages may be longer."""

    prompt: str = Field(max_length=MAX_PROMPT_CHARACTERS)


class ChatRequest(BaseModel):
    """Decoding is greedy, so fields about sampling are taken and ignored."""

    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    n: Literal[1] | None = 1
    stream: bool | None = False

    def question(self, served: AnswerFormat) -> tuple[bytes, list[str]]:
        """The last image, and the description: from within the model card's prompt or the model's own, or bare."""
        urls = [part.image_url.url for message in self.messages for part in message.parts if part.image_url]
        if not urls or not urls[-1].startswith("data:"):
            raise UserError("the messages need an image as a data: URL; no other URL is ever fetched")
        # Some clients put the whole prompt in the system message, and only the image in the user's.
        texts = [message.text for message in self.messages if message.role not in ("assistant", "tool", "function")]
        text = Prompt(prompt=next((text for text in reversed(texts) if text), "")).prompt
        for request in (AnswerFormat().request, served.request):
            before, after = (re.escape(part.strip()) for part in request.split(DESCRIPTION))
            if match := re.search(rf"{before}(.*){after}\Z", text, re.DOTALL):
                text = match[1].strip()
                break
        return from_base64(urls[-1]), Descriptions(descriptions=[text]).descriptions


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()).rpartition(";base64,")[2], validate=True)
    except ValueError:
        raise UserError("image: not valid base64") from None


def ground_schema() -> dict[str, Any]:
    """One path takes two kinds of body, which FastAPI cannot describe by itself."""
    as_json = GroundRequest.model_json_schema()
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    as_form = {**as_json, "properties": {**as_json["properties"], "image": file}}
    # Without `explode`, Swagger UI joins the descriptions with commas. It shows the first content type by default.
    encoding = {"descriptions": {"style": "form", "explode": True}}
    content = {
        "multipart/form-data": {"schema": as_form, "encoding": encoding},
        "application/json": {"schema": as_json},
    }
    return {"requestBody": {"required": True, "content": content}}
