"""Score the published fields of three ReaxFF training sets, then fit each set from its educated guess on all cores.

    python benchmarks/training_sets.py [--sets cobalt disulfide silica] [--max-time SECONDS] [--scores-only]

A fit must score lower than the set's best published field. Exits with 1 if one does not.
"""

from one_core import DATA  # isort: skip

import argparse
import sys
import time
import warnings

import ffengine

# name: (params file, time allowed in s)
SETS = {"cobalt": ("params", 600), "disulfide": ("params_orig", 600), "silica": ("params", 1800)}


def run(name: str, max_time: float | None, scores_only: bool) -> bool:
    folder, (params, allowed) = DATA / "reaxff-training" / name, SETS[name]
    trainset, losses = ffengine.read_trainset(folder / "trainset.in", params=folder / params), {}
    models = {field: ffengine.load(folder / f"ffield_{field}") for field in ("edu", "lit", "best")}
    for field, model in models.items():
        start = time.process_time()
        losses[field] = ffengine.score(model, trainset)["loss"]
        print(f"{name} {field}: {losses[field]:.0f} in {time.process_time() - start:.1f} s of one core", flush=True)
    if scores_only:
        return True
    result = ffengine.fit(models["edu"], trainset, max_time=max_time or allowed, anchor=0, progress=False)
    loss = ffengine.score(result.model, trainset)["loss"]
    passed = next((f"{record.seconds:.0f} s" for record in result.history if record.loss < losses["best"]), "no time")
    print(
        f"{name} fitted: {loss:.0f}, {result.stop_reason} at {result.history[-1].seconds:.0f} s; beats best at {passed}"
    )
    print(*result.health_lines(), sep="\n")
    if (validation := folder / "valSet" / "trainset.in").exists():
        for field, model in {"best": models["best"], "fitted": result.model}.items():
            print(f"{name} {field} on the validation set: {ffengine.score(model, validation)['loss']:.0f}")
    return loss < losses["best"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--scores-only", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ffengine.FFEngineWarning)  # silica names two structures that its geo lacks
    met = [run(name, arguments.max_time, arguments.scores_only) for name in arguments.sets]
    sys.exit(not all(met))
