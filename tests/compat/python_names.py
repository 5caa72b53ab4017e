"""Prints, as JSON, what the fedpress package on PYTHONPATH offers; see surface.py for the form."""

import dataclasses
import importlib
import inspect
import json
import pkgutil
from inspect import Parameter

import numpy as np

import fedpress

BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
PROTOCOLS = {"__init__", "__enter__", "__exit__", "__iter__"}
# Only fedpress makes these, and what they derive from is its own affair.
HANDED_OUT = {
    f"fedpress.{name}" for name in ["PublishedModel", "Round", "Task", "Update", "Updates"]
}
PRIVATE = {f"{name}.__init__" for name in HANDED_OUT}
PRIVATE_BASES = {"ABC", "OfferedModel"}
surface = {}


def add_function(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    surface[f"{name}()"] = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind in BY_POSITION + BY_NAME
    ]
    for position, each in enumerate(parameters):
        if each.kind in BY_POSITION:
            surface[f"{name}({each.name} in position {position})"] = []
        if each.kind in BY_NAME:
            surface[f"{name}({each.name}=)"] = []


def add_class(name, class_):
    for base in class_.__mro__[1:]:
        if base.__name__ not in PRIVATE_BASES:
            surface[f"{name} is a {base.__name__}"] = []
    for field in dataclasses.fields(class_) if dataclasses.is_dataclass(class_) else []:
        surface[f"{name}.{field.name}"] = []
    for member, value in inspect.getmembers(class_):
        if (member.startswith("_") and member not in PROTOCOLS) or f"{name}.{member}" in PRIVATE:
            continue
        surface[f"{name}.{member}"] = []
        if inspect.isfunction(value):
            add_function(f"{name}.{member}", value)


def add_module(module):
    own = [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    for name in getattr(module, "__all__", own):
        value = getattr(module, name)
        surface[f"{module.__name__}.{name}"] = []
        if callable(value):
            add = add_class if inspect.isclass(value) else add_function
            add(f"{module.__name__}.{name}", value)


def add_attributes(value):
    """Those that only an instance has."""
    for name in dir(value):
        if not name.startswith("_"):
            surface[f"fedpress.{type(value).__name__}.{name}"] = []


def run_client(client, index):
    add_attributes(client)
    for task in client:
        add_attributes(task)
        task.submit(task.weights, examples=1)


add_module(fedpress)
for found in pkgutil.iter_modules(fedpress.__path__):
    if not found.name.startswith("_"):
        add_module(importlib.import_module(f"fedpress.{found.name}"))
if isinstance(fedpress.__version__, str):
    surface["fedpress.__version__"] = []
add_attributes(fedpress.Error("a message"))
fedpress.simulate({"w": np.zeros(1, np.float32)}, run_client, clients=1, rounds=1)
print(json.dumps(surface))
