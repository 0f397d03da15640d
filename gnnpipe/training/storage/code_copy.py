"""Copy the user's own Python files into a training's folder, so that the folder runs wherever it is moved."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from gnnpipe.config.save import stage_data
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages.base import Stage
from gnnpipe.stages.plugins import import_root


def source_files(stages: Sequence[Stage]) -> list[Path]:
    """The Python files that the stages name: their classes, modules, losses and optimisers."""
    files: list[Path] = []

    def collect(path: Path) -> str:
        files.append(path)
        return ""

    for stage in stages:
        stage_data(stage, collect)
    return [file for file in dict.fromkeys(files) if file.suffix == ".py"]


def copy_code(files: Sequence[Path], folder: Path, replace: bool) -> dict[Path, Path]:
    """Copy the files, with the modules beside them that have been imported. Returns where each file now is."""
    moved = {}
    for number, root in enumerate(dict.fromkeys(map(import_root, files))):
        target = root if root.is_relative_to(folder) else folder / f"code{number or ''}"
        own = [file for file in files if import_root(file) == root]
        for file in {*own, *_imported_from(root)}:
            moved[file] = target / file.relative_to(root)
            if target != root and (replace or not moved[file].exists()):
                copy_file(file, moved[file])
    return moved


def copy_file(file: Path, copy: Path) -> None:
    with atomic_file(copy) as temporary:
        shutil.copyfile(file, temporary)


def _imported_from(root: Path) -> Iterable[Path]:
    """Installed packages in an environment below `root` do not count, since their names do not start from there."""
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if file.suffix == ".py" and file.is_relative_to(root) and name.partition(".")[0] != "gnnpipe":
            parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
            if parts == name.split(".") or (name.startswith("gnnpipe_plugin_") and import_root(file) == root):
                yield file
