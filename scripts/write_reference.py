"""Bring the JSON Schema, and the generated parts of docs/stages.md and docs/configuration.md, up to date.

    python scripts/write_reference.py

In the pages, only the text between `<!-- generated: NAME -->` and `<!-- end -->` is replaced. A new stage gets a
section of its own.
"""

import re
from pathlib import Path

from gnnpipe.config.json_schema import SCHEMA_FILE, schema_text
from gnnpipe.config.reference import Key, StageReference, describe_keys, describe_stage
from gnnpipe.config.schema import RunSettings
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Stage
from scripts.markdown_table import markdown_table

DOCS = Path(__file__).resolve().parents[1] / "docs"
AFTER_THE_STAGES = "## Passes\n"
REGION = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def current_files() -> dict[Path, str]:
    """What each file should hold."""
    stages = [describe_stage(*each) for each in STAGE_TYPES.items()]
    parts = {stage.type: stage_part(stage) for stage in stages}
    parts |= {"overview": overview(stages), "every-stage": key_table(describe_keys(Stage))}
    page = (DOCS / "stages.md").read_text(encoding="utf-8")
    for stage in stages:
        if (start := f"<!-- generated: {stage.type} -->\n") not in page:
            page = page.replace(AFTER_THE_STAGES, f"## {stage.type}\n\n{start}<!-- end -->\n\n{AFTER_THE_STAGES}")
    configuration = (DOCS / "configuration.md").read_text(encoding="utf-8")
    return {
        SCHEMA_FILE: schema_text(STAGE_TYPES),
        DOCS / "stages.md": filled(page, parts),
        DOCS / "configuration.md": filled(configuration, {"keys": run_keys()}),
    }


def filled(page: str, parts: dict[str, str]) -> str:
    return REGION.sub(lambda region: f"{region[1]}{parts[region[2]]}\n\n{region[3]}", page)


def overview(stages: list[StageReference]) -> str:
    rows = [(f"[`{stage.type}`](#{stage.type})", stage.needs, stage.gives) for stage in stages]
    return markdown_table([("type", "needs", "gives"), *rows], 3)


def stage_part(stage: StageReference) -> str:
    keys = [key for key in stage.settings if key.name != "train"]
    return "\n\n".join(filter(None, [stage.summary, stage.details, keys and key_table(keys)]))


def run_keys() -> str:
    """The top-level keys, and then a section for each block."""
    keys = describe_keys(RunSettings)
    blocks: dict[str, list[Key]] = {}
    for key in keys:
        if "." in key.name:
            blocks.setdefault(key.outermost, []).append(key)
    sections = (f"### {name}\n\n{key_table(inside)}" for name, inside in blocks.items())
    return "\n\n".join([key_table([key for key in keys if "." not in key.name]), *sections])


def key_table(keys: list[Key]) -> str:
    rows = [("key", "default", "values", "meaning")]
    for key in keys:
        default = key.default_text if key.required or not key.default_text else f"`{key.default_text}`"
        rows.append((f"`{key.name}`", default, key.values, key.description))
    return markdown_table([[cell.replace("|", "\\|") for cell in row] for row in rows], 4)


if __name__ == "__main__":
    for path, text in current_files().items():
        path.write_text(text, encoding="utf-8")
