"""Objects as safetensors arrays and a JSON tree. Reading builds only the listed classes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch

from uqcompare import __version__
from uqcompare.errors import InputError
from uqcompare.files import FilePath, write_atomically

VERSION = 1


class Kind(NamedTuple):
    """How one class is stored: its named parts, and how to build it from them."""

    parts: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def by_fields(cls: type) -> Kind:
    """Store a dataclass by its fields, with any public attributes that fitting added."""
    assert is_dataclass(cls)
    names = [field.name for field in fields(cls)]

    def parts(value: Any) -> dict[str, Any]:
        fitted = {n: v for n, v in vars(value).items() if n.endswith("_") and n[0] != "_"}
        return {name: getattr(value, name) for name in names} | fitted

    def build(**stored: Any) -> Any:
        value = cls(**{name: part for name, part in stored.items() if not name.endswith("_")})
        vars(value).update({n: v for n, v in stored.items() if n.endswith("_") and n[0] != "_"})
        return value

    return Kind(parts, build)


def write(path: FilePath, content: str, value: Any, kinds: dict[type, Kind]) -> None:
    """Store a value atomically, marked as holding this kind of content."""
    arrays: dict[str, torch.Tensor] = {}

    def keep(array: torch.Tensor) -> str:
        arrays[str(len(arrays))] = array.detach().cpu().clone(memory_format=torch.contiguous_format)
        return str(len(arrays) - 1)

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, torch.Tensor):
            return {"tensor": keep(value), "axes": list(value.dim_order())}
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "fiub":
                return {"array": keep(torch.from_numpy(value.copy()))}
            return {"labels": [encode(label) for label in value.tolist()], "dtype": value.dtype.str}
        if isinstance(value, list):
            return [encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [encode(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": {key: encode(item) for key, item in value.items()}}
        if type(value) not in kinds:
            raise InputError(
                f"A {type(value).__name__} cannot be saved, since that would take code."
            )
        parts = kinds[type(value)].parts(value)
        return {"class": type(value).__name__, "parts": {n: encode(p) for n, p in parts.items()}}

    tree = json.dumps(encode(value))
    metadata = {
        "format": f"uqcompare {content}",
        "version": str(VERSION),
        "written_by": __version__,
        "tree": tree,
        "sha256": _digest(tree, arrays),
    }
    write_atomically(path, safetensors.torch.save(arrays, metadata))


def read(
    path: FilePath, content: str, kinds: dict[type, Kind], device: torch.device | str = "cpu"
) -> Any:
    """Read what :func:`write` stored."""
    tree, arrays = _checked(path, content)
    builders = {cls.__name__: kind.build for cls, kind in kinds.items()}

    def decode(node: Any) -> Any:
        match node:
            case {"tensor": key, "axes": axes}:
                # The same layout in memory gives the same rounding, and so the same predictions.
                laid_out = arrays[key].permute(axes).clone(memory_format=torch.contiguous_format)
                return laid_out.permute(np.argsort(axes).tolist()).to(device)
            case {"array": key}:
                return arrays[key].numpy().copy()
            case {"labels": labels, "dtype": dtype}:
                return np.array(labels, dtype=object if dtype == "|O" else str)
            case {"tuple": items}:
                return tuple(decode(items))
            case {"dict": items}:
                return {key: decode(item) for key, item in items.items()}
            case {"class": name, "parts": parts}:
                return builders[name](**{key: decode(part) for key, part in parts.items()})
            case list():
                return [decode(item) for item in node]
        return node

    try:
        return decode(json.loads(tree))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is not a valid uqcompare {content}: {error!r}.") from error


def _checked(path: FilePath, content: str) -> tuple[str, dict[str, torch.Tensor]]:
    if not Path(path).is_file():
        raise InputError(f"There is no file {str(path)!r}. Check its name and folder.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"uqcompare {content}":
                raise InputError(f"{path} is a safetensors file, but not a uqcompare {content}.")
            if metadata.get("version") != str(VERSION):
                raise InputError(
                    f"{path} has format version {metadata.get('version')}, newer than the "
                    f"{VERSION} that uqcompare {__version__} reads. Upgrade uqcompare."
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is truncated or not a uqcompare {content} ({error}). Copy or save it again."
        ) from error
    tree = metadata.get("tree", "")
    if metadata.get("sha256") != _digest(tree, arrays):
        raise InputError(f"{path} is damaged: its checksum is wrong. Copy or save it again.")
    return tree, arrays


def _digest(tree: str, arrays: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(tree.encode())
    for key in sorted(arrays):
        digest.update(arrays[key].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
