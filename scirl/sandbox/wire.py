"""The JSON of SandboxFusion's `POST /run_code`."""

from typing import Literal

from pydantic import BaseModel, Field


class RunCodeRequest(BaseModel):
    code: str
    language: str
    run_timeout: float = Field(10, gt=0, le=86400)
    memory_limit_MB: int = Field(-1, le=2**30)
    stdin: str | None = None
    files: dict[str, str | None] = {}
    fetch_files: list[str] = []


class RunResult(BaseModel):
    status: Literal["Finished", "TimeLimitExceeded", "Error"]
    execution_time: float | None = None
    return_code: int | None = None
    stdout: str | None = None
    stderr: str | None = None


class RunCodeResponse(BaseModel):
    status: Literal["Success", "Failed", "SandboxError"]
    message: str = ""
    compile_result: None = None
    run_result: RunResult | None = None
    executor_pod_name: str | None = None
    files: dict[str, str] = {}
