import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ffengine import FitConfig
from ffengine.cli import main
from ffengine.fitting import config
from ffengine.properties import health

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_how_to_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(health, "DURATION", 5)
    for program, *arguments in map(shlex.split, re.findall(r"\S.*", "".join(blocks("how-to-fit.md", "sh")))):
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True, env=os.environ | {"PYTHONPATH": str(DOCS.parent)})
            continue
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
    before, after = map(float, re.findall(r"^force_rmse +(\S+)", capsys.readouterr().out, re.MULTILINE))
    assert after < before / 2


def test_the_reference_names_every_setting_and_its_example_reads(tmp_path):
    page = (DOCS / "fit-settings.md").read_text(encoding="utf-8")
    for section in (*config.Settings.__subclasses__(), config.Free):
        for name in section.model_fields:
            assert re.search(rf"`\[*{name}\]*`", page), name
    (tmp_path / "fit.toml").write_text(blocks("fit-settings.md", "toml")[0])
    assert FitConfig.read(tmp_path / "fit.toml").free[1].tie
