"""Input past each stated limit, and a way to run it under a memory cap."""

import gzip
import multiprocessing
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from ase import Atoms

from ffengine import FFEngineError, read_library
from ffengine.opls.reading import read_molecules, read_structures
from ffengine.opls.typer import as_mixture
from ffengine.parsers.files import MAX_FILE_BYTES
from ffengine.parsers.frc_reader import MAX_INCLUDE_DEPTH
from ffengine.parsers.geo import read_geo
from ffengine.parsers.structure_files import MAX_STRUCTURE_BYTES
from tests.parsers.formats import XYZ
from tests.parsers.samples import FRC


def under_memory_cap(job, spare=2**30):
    """The message of the job's error, or 'accepted', and its CPU time, in a process that may grow by ``spare``."""

    import resource  # not on Windows

    def run():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + spare, used + spare))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        start, message = time.process_time(), "accepted"
        try:
            job()
        except FFEngineError as error:
            message = str(error)
        sender.send((message, time.process_time() - start))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about other tests' threads
        child.start()
    child.join()
    return (f"ended with status {child.exitcode}", np.nan) if child.exitcode else receiver.recv()


def _file(read, name, content, size=None):
    def prepare(folder):
        with (folder / name).open("wb") as stream:
            stream.write(content() if callable(content) else content.encode())
            stream.truncate(size)
        return partial(read, folder / name)

    return prepare


def _includes(folder):
    for depth in range(MAX_INCLUDE_DEPTH + 1):
        (folder / f"{depth}.frc").write_text(f"#include {depth + 1}.frc\n")
    (folder / f"{MAX_INCLUDE_DEPTH + 1}.frc").write_text(FRC)
    return partial(read_library, folder / "0.frc")


def _chain(n):
    return Atoms(np.full(n, 16), np.arange(n)[:, None] * [1.7, 0, 0] + np.arange(n)[:, None] % 2 * [0, 1.1, 0])


def _type_first(path):
    return read_molecules(path)[0].mixture()


def _tiny_cell(_):
    from ffengine import Batch
    from ffengine.core.neighbours import Neighbours

    return partial(Neighbours, Batch.from_atoms([Atoms("C", cell=[1e-3] * 3, pbc=True)]), 10.0)


def _export_tiny_cell(folder):
    from ffengine.engines.lammps_reaxff import safe_supercell

    return partial(safe_supercell, Atoms("C", cell=[1e-3] * 3, pbc=True))


def _export_tiny_ion_cell(folder):
    from ffengine.engines import opls
    from tests.opls.samples import model

    atoms = Atoms("Ar", cell=[0.01] * 3, pbc=True, info={"mapped_smiles": "[Ar:1]"})
    return partial(opls.write_inputs, model(), atoms, "lammps", folder)


@cache
def _bomb():
    return gzip.compress(b" " * 2**20) * 2048


# By name: a function of a scratch folder that returns the job, and words of its message.
CASES = {
    "library over 32 MiB": (_file(read_library, "a.frc", FRC, MAX_FILE_BYTES + 1), "limit of 32 MiB"),
    "geo over 32 MiB": (_file(read_geo, "geo", "", MAX_FILE_BYTES + 1), "limit of 32 MiB"),
    "library that unpacks to 2 GiB": (_file(read_library, "a.frc.gz", _bomb), "limit of 32 MiB"),
    **{
        f"{suffix} over 4 GiB": (_file(read_structures, f"a{suffix}", "", MAX_STRUCTURE_BYTES + 1), "of 4,096 MiB")
        for suffix in (".xyz", ".pdb", ".sdf", ".smi")
    },
    "XYZ that unpacks to 2 GiB": (_file(read_structures, "a.xyz.gz", _bomb), "times its size"),
    "XYZ that claims 10⁹ atoms": (_file(read_structures, "b.xyz", "99999999" + XYZ), "cut short"),
    "a small XYZ": (_file(read_structures, "c.xyz", XYZ), "accepted"),
    "includes 17 deep": (_includes, "nested more than 16"),
    "JSON 10⁶ deep": (_file(read_library, "a.json", "[" * 10**6), "nested more than 32"),
    "SMILES of 10⁶ atoms": (_file(_type_first, "b.smi", "C" * 10**6), "limit for typing"),
    "SMILES of 3,000 rings": (lambda _: partial(as_mixture, "C1CC1" * 3000), "limit for typing"),
    "geometry of 10⁵ bonded atoms": (lambda _: partial(as_mixture, _chain(10**5)), "limit for typing"),
    "10⁵ atoms in one place": (lambda _: partial(as_mixture, Atoms(np.ones(10**5, int))), "at the same place"),
    "10¹² periodic images": (_tiny_cell, "Is it in Å?"),
    "a ReaxFF export of 10¹² cells": (_export_tiny_cell, "Is it in Å?"),
    "an OPLS export of 10⁹ cells": (_export_tiny_ion_cell, "Is it in Å?"),
}
