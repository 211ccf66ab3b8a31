"""Finds graphs in dump and summary folders, by listing them and never by a stored path."""

from __future__ import annotations

import os
import re
from pathlib import Path

from graphwidget.formats.model_folder import stays_inside

METADATA = ".dump_metadata"
_RANK = re.compile(r"rank_([0-9]{1,9})")
_GRAPH_FILE = re.compile(r"ms_output_.*graph_([0-9]{1,9})\.pb")


def entries(folder: Path, root: Path, *, folders: bool) -> dict[str, Path]:
    """The subfolders or the plain files, by name. Links that lead out of `root` are left out."""
    found = {}
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                path = Path(entry.path)
                if entry.is_symlink() and not (stays_inside(path, root) and path.exists()):
                    continue
                if entry.is_dir() if folders else entry.is_file():
                    found[entry.name] = path
    except (FileNotFoundError, NotADirectoryError):
        pass
    return dict(sorted(found.items()))


def numbered(paths: dict[str, Path], pattern: re.Pattern[str]) -> dict[int, Path]:
    """Those whose name fits, in the order of the number that the pattern captures."""
    matches = ((pattern.fullmatch(name), path) for name, path in paths.items())
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def graph_files(rank: Path, root: Path) -> dict[int, Path]:
    """By graph id."""
    folder = entries(rank, root, folders=True).get("graphs")
    return numbered(entries(folder, root, folders=False), _GRAPH_FILE) if folder else {}


def rank_folders(root: Path) -> dict[int, Path]:
    """The processes of a dump. `root` may be the folder of one of them."""
    inside = entries(root, root, folders=True)
    if "graphs" in inside or METADATA in inside:
        match = _RANK.fullmatch(root.name)
        return {int(match[1]) if match else 0: root}
    ranks = numbered(inside, _RANK)
    described = {n: rank for n, rank in ranks.items() if (rank / METADATA).is_dir()}
    # Copying with a wildcard loses the hidden folder from every rank.
    return described or ranks


def dumped_graphs(root: Path) -> list[Path]:
    """The graph files of a dump's lowest rank, or of its `graphs` folder."""
    own = numbered(entries(root, root, folders=False), _GRAPH_FILE)
    rank = next(iter(rank_folders(root).values()), None)
    return list((own or (graph_files(rank, root) if rank else {})).values())


def summary_files(root: Path) -> list[Path]:
    files = entries(root, root, folders=False)
    return [path for name, path in files.items() if "summary" in name and name.endswith("_MS")]
