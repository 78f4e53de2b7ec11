"""Every name that a user's program can depend on, as lines of text."""

import inspect
import json

import typer

import shieldwall
from fl_client.protocol.policy import Policy
from fl_core.job.schema import Job
from fl_core.wire import federation_pb2
from fl_server.store.folder import Settings
from shieldwall.cli import app
from shieldwall.simulation.scenario import Scenario
from shieldwall.sweep.grid import SweepFile


def commands(command=None, name=""):
    """By their whole names, such as `job check`."""
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        return {name.strip(): command}
    return {key: own for word, sub in command.commands.items() for key, own in commands(sub, f"{name} {word}").items()}


def surface():
    return sorted({*_python(), *_command_line(), *_documents(), *_routes(), *_protocol()})


def _python():
    for name in shieldwall.__all__:
        yield f"python {name}"
        if inspect.isfunction(function := getattr(shieldwall, name)):
            for own in inspect.signature(function).parameters.values():
                yield f"python {name}({own.replace(annotation=own.empty)})"


def _command_line():
    for name, command in {"shieldwall": typer.main.get_command(app), **commands()}.items():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for own in command.params for flag in own.opts if flag.startswith("--"))


def _documents():
    for schema in (Job, Policy, Settings, SweepFile, Scenario):
        described = schema.model_json_schema()
        for name, section in {schema.__name__: described, **described.get("$defs", {})}.items():
            for key, field in section["properties"].items():
                has_default = not isinstance(field.get("default", {}), dict)
                yield f"key {name}.{key}" + (f" = {json.dumps(field['default'])}" if has_default else "")


def _routes():
    from fastapi import FastAPI

    from dashboard import api

    (served := FastAPI()).include_router(api.router)
    described = served.openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"route {method.upper()} {path}"
            yield from (f"route {method.upper()} {path} {own['name']}" for own in route.get("parameters", []))
    for name, body in described["components"]["schemas"].items():
        yield from (f"body {name}.{key}" for key in body.get("properties", {}))


def _protocol():
    for message in federation_pb2.DESCRIPTOR.message_types_by_name.values():
        yield from (f"field {message.name}.{field.name} = {field.number}" for field in message.fields)
