"""A translator behind HTTP. Requests that arrive together are decoded in one batch.

pip install fastapi uvicorn
python examples/http_server.py [MODEL]
curl 127.0.0.1:8000/translate --json '{"lines": ["Où est la gare ?"]}'

For T5 or a multilingual model, add "target_language": "de" to the request.
"""

import argparse
import asyncio
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import pys2s


class Request(BaseModel, extra="forbid"):
    """The limits keep one caller from holding up the others."""

    lines: list[Annotated[str, Field(max_length=10_000)]] = Field(max_length=256)
    source_language: str | None = None
    target_language: str | None = None


def build_app(translator: pys2s.Translator) -> FastAPI:
    app = FastAPI(title="pys2s")

    # FastAPI's own answer repeats the input, and fails if that has half of a surrogate pair.
    @app.exception_handler(RequestValidationError)
    async def refuse(_: object, error: RequestValidationError) -> JSONResponse:
        problems = [f"{each['loc']}: {each['msg']}" for each in error.errors()]
        return JSONResponse({"detail": problems}, 422)

    @app.post("/translate")
    async def translate(request: Request) -> dict[str, list[str]]:
        pending = (
            translator.translate_async(
                line,
                source_language=request.source_language,
                target_language=request.target_language,
            )
            for line in request.lines
        )
        try:
            results = await asyncio.gather(*pending)
        except pys2s.InputError as error:
            raise HTTPException(422, str(error)) from error
        return {"translations": [result.text for result in results]}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serves POST /translate.")
    parser.add_argument("model", nargs="?", default="bundled", help="a folder or a Hub id")
    parser.add_argument("--host", default="127.0.0.1", help="there is no login: keep it private")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    app = build_app(pys2s.Translator(arguments.model))
    uvicorn.run(app, host=arguments.host, port=arguments.port)
