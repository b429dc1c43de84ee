"""`.emu` files: safetensors, with a JSON manifest that says how the arrays make up one object.

An object is stored as the name of a known type and the arguments of its constructor. Loading calls only
those constructors, so a file can never name code to run.
"""

import hashlib
import inspect
import json
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy

from emulant.errors import EmulantError
from emulant.files.atomic import write_atomically

FORMAT_VERSION = 1


def write(path: str | Path, value: object, types: Mapping[str, str]) -> None:
    """`types` gives each known type's home, as module:name."""
    arrays: dict[str, np.ndarray] = {}
    names = {kind: name for name, kind in types.items()}
    manifest = json.dumps({"version": FORMAT_VERSION, "object": _encode(value, names, arrays)})
    write_atomically(
        path, safetensors.numpy.save(arrays, {"emulant": manifest, "sha256": _digest(manifest, arrays)})
    )


def _encode(value: Any, names: Mapping[str, str], arrays: dict[str, np.ndarray]) -> Any:
    if (home := f"{type(value).__module__}:{type(value).__name__}") in names:
        arguments = inspect.signature(type(value)).parameters
        return {
            "type": names[home],
            "fields": {name: _encode(getattr(value, name), names, arrays) for name in arguments},
        }
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if eqx.is_array(value):
        # safetensors writes an array's memory as it lies, so a transposed view would come back scrambled.
        arrays[str(len(arrays))] = np.asarray(value, order="C")
        return {"array": str(len(arrays) - 1)}
    if type(value) in (list, tuple):
        return [_encode(item, names, arrays) for item in value]
    # The user's own function or module: its arrays are kept, and its code is asked for again on loading.
    leaves = [_encode(leaf, names, arrays) for leaf in jax.tree.leaves(value) if eqx.is_array(leaf)]
    return {"own": _own_name(value), "arrays": leaves}


def _own_name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _digest(manifest: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def read(path: str | Path, types: Mapping[str, str], like: Any = None) -> Any:
    """`like` is the user's own part of the object, or a list of them, where it has any."""
    if not Path(path).is_file():
        raise EmulantError(f"There is no file at {path}. Check the path.")
    remedy = "Copy it again, or make it anew."
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if "emulant" not in metadata:
                raise EmulantError(f"{path} holds tensors that emulant did not write. Give a .emu file.")
            manifest = json.loads(metadata["emulant"])
            if manifest["version"] > FORMAT_VERSION:
                raise EmulantError(
                    f"{path} has format {manifest['version']}, newer than this emulant's {FORMAT_VERSION}."
                    " Upgrade emulant."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        if metadata["sha256"] != _digest(metadata["emulant"], arrays):
            raise EmulantError(f"{path} is damaged: its contents do not match their checksum. {remedy}")
        return _decode(manifest["object"], types, arrays, like if isinstance(like, list) else [like])
    except EmulantError:
        raise
    except (safetensors.SafetensorError, OSError) as error:
        raise EmulantError(f"{path} is not a .emu file, or is cut off ({error}). {remedy}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise EmulantError(f"{path} is damaged: its manifest makes no sense ({error!r}). {remedy}") from error


def _decode(node: Any, types: Mapping[str, str], arrays: Mapping[str, np.ndarray], own: list[Any]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, types, arrays, own) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "own" in node:
        return _refill(node["own"], _decode(node["arrays"], types, arrays, own), own)
    if node["type"] not in types:
        raise EmulantError(
            f"The file holds a {node['type']!r}, which this emulant does not know. Upgrade emulant."
        )
    return pkgutil.resolve_name(types[node["type"]])(
        **{name: _decode(field, types, arrays, own) for name, field in node["fields"].items()}
    )


def _refill(name: str, stored: tuple[np.ndarray, ...], own: list[Any]) -> Any:
    for template in own:
        arrays, rest = eqx.partition(template, eqx.is_array)
        leaves, structure = jax.tree.flatten(arrays)
        if (
            template is not None
            and _own_name(template) == name
            and [leaf.shape for leaf in leaves] == [leaf.shape for leaf in stored]
        ):
            return eqx.combine(jax.tree.unflatten(structure, stored), rest)
    raise EmulantError(
        f"The file was saved with your own {name!r}, and files hold no code. Open it in Python with"
        f" emulant.load(path, like=...), giving a {name!r} with arrays of the same shapes."
    )
