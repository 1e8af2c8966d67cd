"""Runs a section, printing and storing each row as it arrives."""

from importlib.util import find_spec

from benchmarks.harness.machine import caption
from benchmarks.harness.rows import having, line, portable, store


def run_section(name, section, machine, settings):
    """Returns each row beside the name of its task."""
    tasks = [
        task
        for task in section.tasks(settings.quick, machine["hardware"])
        if any(text in task.name for text in settings.match)
    ]
    named, rows = [], []
    results = {"section": name, "quick": settings.quick, **machine, "rows": rows}
    for number, task in enumerate(tasks, 1):
        print(f"[{name} {number}/{len(tasks)}] {task.name}", flush=True)
        for row in map(portable, task.rows(settings.patience)):
            print("   ", line(row, task.labels), flush=True)
            rows.append(row)
            named.append((f"{name}: {task.name}", row))
            store(settings.out / f"{name}.json", results)
    if not having(rows, "seconds"):
        return named
    results["summary"] = [portable(row) for row in section.summary(rows)]
    store(settings.out / f"{name}.json", results)
    print(f"\nSummary of {name}:", *(line(row) for row in results["summary"]), "", sep="\n")
    if not find_spec("matplotlib"):
        return [*named, (f"{name}.png", {"skipped": "matplotlib is not installed"})]
    figure = section.draw(rows)
    figure.suptitle(f"jaxbf {name}: {caption(**machine)}")
    figure.savefig(settings.out / f"{name}.png", dpi=110)
    return named


def print_omissions(named_rows):
    for name, row in named_rows:
        for field in ("skipped", "stopped_after_seconds", "failed"):
            if field in row:
                print(f"{name}: {field.replace('_', ' ')}: {row[field]}")
