"""Jinja's templates, each compiled once and then kept where Python keeps this module's bytecode."""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from pickle import UnpicklingError

import jinja2
from jinja2.bccache import Bucket
from rich.filesize import decimal

from hanse.results import figures


def named(name: str) -> jinja2.Template:
    """Give a template of the folder `templates`."""
    return _environment().get_template(name)


@cache
def from_text(source: str) -> jinja2.Template:
    """Give a template that a section of a report brings with it."""
    environment = _environment()
    name = hashlib.sha256(source.encode()).hexdigest()
    return jinja2.DictLoader({name: source}).load(environment, name, environment.globals)


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """A folder of compiled templates. Where it cannot be used, each process compiles its own."""

    def get_source_checksum(self, source: str) -> str:
        """The code also depends on Jinja's version, and on the options that this file sets."""
        options = Path(__file__).read_text("utf-8")
        return super().get_source_checksum(jinja2.__version__ + options + source)

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                super().dump_bytecode(bucket)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hanse.reporting", "templates"),
        bytecode_cache=CompiledTemplates(str(Path(cache_from_source(__file__)).parent)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=decimal, number=figures.number, count="{:,}".format)
    environment.globals.update(following=False)
    return environment
