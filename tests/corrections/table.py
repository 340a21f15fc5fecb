"""Writes the ledger's page and the index of patches: `cd tests && python -m corrections.table`."""

from pathlib import Path

from hfpatch._commands import ledger
from hfpatch._table import PATCHES, TABLE

PAGE = Path(__file__).resolve().parents[2] / "docs" / "ledger.md"
INDEX = PAGE.with_name("patches.md")
START = "## Counts\n"
RELEASES = ("2.14.7", "2.21.0", "3.6.0", "4.8.5", "5.2.0")


def count(entries):
    whole = sum(bool(entry.patch and not entry.left) for entry in entries)
    left = sum(not entry.patch for entry in entries)
    return f"{len(entries)}: {whole} + {len(entries) - whole - left} + {left}" if entries else "0"


def row(entry):
    link = (
        entry.upstream
        and f"[{entry.upstream}](https://github.com/huggingface/datasets/issues/{entry.upstream})"
    )
    patch = entry.patch and f"`{entry.patch}`{' (opt-in)' if PATCHES[entry.patch].opt_in else ''}."
    symptom = entry.symptom + (" *Read.*" if entry.checked == "read" else "")
    cure = " ".join(filter(None, (patch or "None.", entry.left)))
    cells = (symptom, entry.since, entry.fixed or "Not yet", link or "", cure)
    return f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in cells)} |"


def tables():
    entries = ledger.entries()
    yield START
    yield "A cell reads *entries: cured + partly cured + left*. Opt-in patches count as cures.\n"
    yield f"| datasets | {' | '.join(kind.capitalize() for kind in ledger.KINDS)} |"
    yield "|---" * (len(ledger.KINDS) + 1) + "|"
    for version in (*RELEASES, None):
        own = [entry for entry in entries if version is None or entry.affects(version)]
        cells = (count([entry for entry in own if entry.kind == kind]) for kind in ledger.KINDS)
        yield f"| {version or 'Any'} | {' | '.join(cells)} |"
    for kind in ledger.KINDS:
        yield f"\n## {kind.capitalize()}\n"
        yield "| Symptom | From | Fixed in | Upstream | Cure |\n|---|---|---|---|---|"
        yield from (row(entry) for entry in entries if entry.kind == kind)


def page():
    return PAGE.read_text().partition(START)[0] + "\n".join(tables()) + "\n"


def index():
    """Each patch has one heading of its name, on some page of the manual."""
    pages = {path.relative_to(INDEX.parent): path.read_text() for path in INDEX.parent.rglob("*.md")}
    lines = ["## Index\n", "| Patch | Default | Groups | Cures |", "|---|---|---|---|"]
    for name, patch in PATCHES.items():
        [page] = [path for path, text in pages.items() if f"# {name}\n" in text]
        groups = ", ".join(f"`{group}`" for group, members in TABLE.groups.items() if name in members)
        cells = (f"[`{name}`]({page}#{name})", "Opt-in" if patch.opt_in else "On", groups, patch.cures)
        lines.append(f"| {' | '.join(cells)} |")
    return INDEX.read_text().partition(lines[0])[0] + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    INDEX.write_text(index())
