"""Small inputs and reference programs shared by the parser and library tests."""

import subprocess
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ffengine.libraries import find_library
from ffengine.parsers import read_library
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.parsers.reaxff import reaxff_tables
from tests.support import peer_module, peer_program, shared

KCAL = 0.0433641  # eV per kcal/mol, to the digits that the tests ask for
SPELLINGS = ("frc", "json", "ffield")

FRC = """\
!MolSSI forcefield 1

#define main
2.0 1 metadata base
1.0 1 atom_types base
1.0 1 quadratic_bond base
2.0 1 quadratic_bond base patch extra:optional
1.0 1 bond_increments base
1.0 1 nonbond(12-6) base
1.0 1 templates base patch

#define plain
1.0 1 quadratic_bond base

#metadata base
1.0 1 ff_form oplsaa The form

#atom_types base
> Masses in g/mol
1.0 1 c-1 12.011 C 4 Alkane carbon, #1
1.0 1 h+ 1.008 H 1

#quadratic_bond base
@units K2 kJ/mol/Å^2
!Ver Ref I J R0 K2
1.9 1 c-1 h+ 1.09 418.4
1.10 1 h+ c-1 1.11 836.8
3.0 1 c-1 c-1 1.53 1121.312

#quadratic_bond patch
@units R0 nm
1.0 1 c-1 c-1 0.154 300

#bond_increments base
1.0 1 h+ c-1 0.06 -0.06

#nonbond(12-6) base
@type sigma-eps
@combination geometric
1.0 1 c-1 3.5 0.066

#templates base
! General patterns come first
{
 "h+": {"1.0": {"smarts": ["[#1:1]"]}, "2.0": {"smarts": ["[H:1]"]}},
 "c-1": {"1.0": {"smarts": ["[C:1]"]}}
}

#templates patch
{"a": {"1.0": {"smarts": ["[O:1]"]}}, "h+": {"1.0": {"smarts": ["[H:1]C"]}}}

#reference 1
@Author Ångström
@Date 2020-01-01
Résumé of the sources

#end
"""


def read_from(folder, text, name="sample", **options):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_library(path, **options)


def refusal(folder, text):
    with pytest.raises(FFEngineError) as caught:
        read_from(folder, text)
    return str(caught.value)


def edited(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@cache
def shipped(name="CHO_cho_2008"):
    return read_library(find_library(name))


@cache
def published(relative):
    """A reference file, without the warning that the leftover angle of LAMMPS's RDX field draws."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*1 2 5 names an element", FFEngineWarning)
        return read_library(shared(f"data/{relative}"))


def saved(library, spelling, folder):
    path = folder / f"saved.{spelling}"
    getattr(library, f"save_{spelling}")(path)
    return path


def text_of(library, spelling, folder):
    return saved(library, spelling, folder).read_text(encoding="utf-8")


def perturbed_tables(library, seed):
    """The tables with a tenth of their entries moved in all digits, and an offset for each element."""
    random = np.random.default_rng(seed)
    tables = reaxff_tables(library)
    for name, table in tables.items():
        noise = random.normal(0, 1e-3, table.values.shape) * (random.random(table.values.shape) < 0.1)
        tables[name] = replace(table, values=table.values * (1 + noise))
    keys = tables["atoms"].keys
    energies = random.normal(-500, 300, (len(keys), 1))
    tables["offsets"] = replace(tables["offsets"], keys=keys, values=energies, sources=("fit",) * len(keys))
    return tables


def seamm_forcefield(path, define=None):
    forcefield = peer_module("seamm_ff_util").Forcefield(str(path), uri_handler=lambda uri: path.parent / uri)
    forcefield.initialize_biosym_forcefield(define)
    return forcefield


def lammps_energies(jobs, folder, pair_options="", charges="qeq/reaxff 1 0 10 1e-10 reaxff maxiter 500"):
    """LAMMPS's energies of three random clusters, for each (ffield, elements) of the jobs: [jobs, clusters]."""
    script = []
    for ffield, elements in jobs:
        random = np.random.default_rng(len(elements))
        for _ in range(3):
            script += [
                "clear",
                "units real",
                "atom_style charge",
                "boundary f f f",
                "region box block -9 19 -9 19 -9 19",
            ]
            script += [f"create_box {len(elements)} box", "mass * 1"]
            for index, site in enumerate(random.permutation(list(np.ndindex(3, 3, 3)))):
                x, y, z = 1.55 * site + random.uniform(-0.2, 0.2, 3)
                script.append(f"create_atoms {index % len(elements) + 1} single {x} {y} {z}")
            script += [f"pair_style reaxff NULL safezone 4 mincap 200 minhbonds 200 {pair_options}"]
            script += [f'pair_coeff * * "{ffield}" {" ".join(elements)}', f"fix q all {charges}"]
            script += ["run 0 post no", 'print "energy $(pe:%.17g)"']
    command = [peer_program("lmp"), "-log", "none", "-nocite"]
    run = subprocess.run(command, input="\n".join(script) + "\n", capture_output=True, text=True, cwd=folder)
    assert run.returncode == 0, run.stdout[-2000:]
    energies = [float(line.split()[1]) for line in run.stdout.splitlines() if line.startswith("energy ")]
    assert np.isfinite(energies).all()
    return np.reshape(energies, (len(jobs), 3))
