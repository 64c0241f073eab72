"""Archives of the models that act on vectors: transforms and PLDA."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sbesv.errors import UserError
from sbesv.io.archive import TRANSFORM, VECTOR_ROLES, Archive, fingerprint, require_same, save
from sbesv.vectors.chain import Chain
from sbesv.vectors.plda import Plda
from sbesv.vectors.transform import Transform

# A transform's VECTOR_ROLES are those of its input. This is the TRANSFORM of its output.
CHAIN = "transform chain"


def write_transform(path: Path, transform: Transform, chain: Chain, background: Archive) -> None:
    arrays = transform.to_arrays()
    output = fingerprint(background.fingerprints.get(TRANSFORM), list(arrays), *arrays.values())
    save(path, "transform", asdict(chain), background.fingerprints | {CHAIN: output}, **arrays)


def read_transform(archive: Archive) -> Transform:
    names = {"mean", "length_norm", *archive.names()}
    return Transform.from_arrays({name: archive.array(name) for name in names})


def output_fingerprints(model: Archive, role: str = CHAIN) -> dict[str, str]:
    """The fingerprints of the vectors that a model makes: its own, under `role`, is their TRANSFORM."""
    fingerprints = dict(model.fingerprints)
    fingerprints[TRANSFORM] = fingerprints.pop(role)
    return fingerprints


def joined_fingerprints(parts: list[Archive], weights: list[float]) -> dict[str, str]:
    """The fingerprints of joined vectors. A front end or UBM that all parts share is kept."""
    joined = {}
    for role in VECTOR_ROLES:
        values = [part.fingerprints.get(role, "") for part in parts]
        if role == TRANSFORM:
            shares = [round(weight / sum(weights), 9) for weight in weights]
            joined[role] = fingerprint(values, [part.width for part in parts], shares)
        elif any(values):
            joined[role] = values[0] if len(set(values)) == 1 else fingerprint(values)
    return joined


def write_plda(path: Path, plda: Plda, settings: Mapping[str, Any], background: Archive) -> None:
    save(path, "plda", settings, background.fingerprints, **vars(plda))


def read_plda(archive: Archive) -> Plda:
    return Plda(*(archive.array(name) for name in ("mean", "transform", "psi")))


def require_fit(model: Archive, width: int, vectors: Archive) -> None:
    """Refuse vectors of another making than those of `model`, which have `width` values."""
    require_same(model, vectors, *VECTOR_ROLES)
    if width != vectors.width:
        raise UserError(
            f"{vectors.path} has vectors of {vectors.width} values, and {model.path} is for {width}; "
            "give archives of the same system"
        )
