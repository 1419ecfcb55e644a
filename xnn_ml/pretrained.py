"""Published weights: where they are, their licences, and the cache that they are downloaded to."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ffengine.parsers.errors import FFEngineError

MAX_CHECKPOINT_BYTES = 2**31
TIMEOUT = 30  # seconds without an answer


class Published(NamedTuple):
    url: str
    licence: str


ACADEMIC = "the Academic Software License, which forbids commercial use"
_MP = "https://github.com/ACEsuit/mace-mp/releases/download/mace_"
_FOUNDATIONS = "https://github.com/ACEsuit/mace-foundations/releases/download/mace_"
_OFF = "https://raw.githubusercontent.com/ACEsuit/mace-off/main/mace_off23/MACE-OFF23_"
_SIZES = ("small", "medium", "large")

# The addresses and licences that mace-torch 0.3.17 gives.
FOUNDATIONS = {
    "mace-mp-0-small": Published(f"{_MP}mp_0/2023-12-10-mace-128-L0_energy_epoch-249.model", "MIT"),
    "mace-mp-0-medium": Published(f"{_MP}mp_0/2023-12-03-mace-128-L1_epoch-199.model", "MIT"),
    "mace-mp-0-large": Published(f"{_MP}mp_0/MACE_MPtrj_2022.9.model", "MIT"),
    **{f"mace-mp-0b-{size}": Published(f"{_MP}mp_0b/mace_agnesi_{size}.model", "MIT") for size in _SIZES[:2]},
    **{f"mace-mp-0b2-{s}": Published(f"{_MP}mp_0b2/mace-{s}-density-agnesi-stress.model", "MIT") for s in _SIZES},
    "mace-mp-0b3-medium": Published(f"{_MP}mp_0b3/mace-mp-0b3-medium.model", "MIT"),
    "mace-mpa-0-medium": Published(f"{_MP}mpa_0/mace-mpa-0-medium.model", "MIT"),
    **{f"mace-omat-0-{size}": Published(f"{_MP}omat_0/mace-omat-0-{size}.model", ACADEMIC) for size in _SIZES[:2]},
    "mace-matpes-pbe-0": Published(f"{_FOUNDATIONS}matpes_0/MACE-matpes-pbe-omat-ft.model", ACADEMIC),
    "mace-matpes-r2scan-0": Published(f"{_FOUNDATIONS}matpes_0/MACE-matpes-r2scan-omat-ft.model", ACADEMIC),
    **{f"mace-off23-{size}": Published(f"{_OFF}{size}.model", ACADEMIC) for size in _SIZES},
}
FOUNDATIONS |= {name.removesuffix("-medium"): entry for name, entry in FOUNDATIONS.items()}

ANI_PRESETS = {"ani1x": "ani-1x_8x", "ani1ccx": "ani-1ccx_8x", "ani2x": "ani-2x_8x"}  # and their NeuroChem names


def ani_url(preset: str) -> str:
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    return f"{hub}/roitberg-group/{preset}/resolve/main/{preset}_state_dict.pt"


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("https://", "http://"))


def is_file(source: str | os.PathLike[str]) -> bool:
    return os.path.isfile(source)  # noqa: PTH113  (unlike Path's, it is False for a name that is too long)


def cache_folder() -> Path:
    return Path(os.environ.get("FFENGINE_CACHE") or platformdirs.user_cache_dir("ffengine")) / "models"


def download(url: str) -> bytes:
    import http.client
    import urllib.request

    remedy = "Check the address and the network, or fetch the file yourself and give its path."
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
            if (response.length or 0) > MAX_CHECKPOINT_BYTES:
                raise _too_large(url)
            data = bytearray()
            while piece := response.read(2**20):
                data += piece
                if len(data) > MAX_CHECKPOINT_BYTES:
                    raise _too_large(url)
            if response.length:
                raise FFEngineError(f"cannot download {url}: the connection closed early. {remedy}")
            return bytes(data)
    except FFEngineError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise FFEngineError(f"cannot download {url}: {error}. {remedy}") from error


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_CHECKPOINT_BYTES:
            raise _too_large(path)
        return path.read_bytes()
    except OSError as error:
        raise FFEngineError(f"cannot read {path}: {(error.strerror or str(error)).lower()}. Check the path.") from error


def _too_large(source: object) -> FFEngineError:
    return FFEngineError(f"{source} is over the limit of {MAX_CHECKPOINT_BYTES >> 30} GiB. Is it the right file?")
