"""The public data sources and their model-written questions. Each file in `sources/` describes one source."""

import os
import sqlite3
import subprocess
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Literal

import msgspec

from loopbook import Agent, Journal, Limits, Model

# These limits apply to every harness.
MAX_STEPS = 6
MAX_REPLY_TOKENS = 400
SPLITS = ("tuning", "test")
PATH_SETTINGS = {"code": "folder", "logs": "path", "sql": "url"}
LOG_MODIFIED_AT = 1_751_328_000  # 2025-07-01, from which the log tools derive a missing year


class Question(msgspec.Struct, forbid_unknown_fields=True):
    """A question with one correct value.

    Attributes:
        id: Unique within the source.
        prompt: The question.
        answer: The correct value.
        type: A key of `answers.VALUE_PATTERNS`, or "name", or a regex that matches correct and incorrect values alike.
        reference: A query or shell command that computes `answer` without loopbook. It runs in a repository, or reads
            a log from stdin. For the type "name", its later rows are incorrect values.
        spellings: Other correct forms of `answer`.
    """

    id: str
    prompt: str
    answer: str
    type: str
    reference: str
    spellings: list[str] = []


class Source(msgspec.Struct, forbid_unknown_fields=True):
    agent: Literal["code", "logs", "sql"]
    split: Literal["tuning", "test"]
    repository: str
    commit: str
    license: str
    path: str
    questions: list[Question]

    def get_path(self, data_directory: Path) -> Path:
        return data_directory / "sources" / self.repository / self.path

    def check_out(self, data_directory: Path, remote_template: str) -> None:
        directory = data_directory / "sources" / self.repository
        if not directory.exists():
            owner, name = self.repository.split("/")
            remote = remote_template.format(owner=owner, name=name)
            subprocess.run(["git", "clone", "--quiet", "--no-checkout", remote, directory], check=True)
        subprocess.run(["git", "-C", directory, "checkout", "--quiet", self.commit], check=True)
        if self.agent == "logs":
            os.utime(self.get_path(data_directory), (LOG_MODIFIED_AT, LOG_MODIFIED_AT))

    def run_reference(self, question: Question, data_directory: Path) -> list[str]:
        """Return the first column of each row that `question.reference` gives."""
        path = self.get_path(data_directory)
        if self.agent == "sql":
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
                return [str(row[0]) for row in connection.execute(question.reference)]
        inputs = {"cwd": path} if self.agent == "code" else {"input": path.read_text()}
        process = subprocess.run(question.reference, shell=True, text=True, stdout=subprocess.PIPE, **inputs)
        return process.stdout.splitlines()

    def build_agent(self, data_directory: Path, model: Model, journal: Journal) -> Agent:
        settings = {PATH_SETTINGS[self.agent]: str(self.get_path(data_directory))}
        agent = import_module(f"loopbook.agents.{self.agent}").build(model=model, journal=journal, **settings)
        return agent.using(limits=Limits(steps=MAX_STEPS))


def load_sources() -> dict[str, Source]:
    paths = sorted(Path(__file__).with_name("sources").glob("*.toml"))
    return {path.stem: msgspec.toml.decode(path.read_bytes(), type=Source) for path in paths}
