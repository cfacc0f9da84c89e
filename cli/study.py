from collections import Counter
from dataclasses import asdict
from typing import Any

import click

import dqn_tf

from .options import allow_import_option, ray_address_option, study_directory_option
from .output import Output, format_table, print_output
from .suggestions import format_command


@click.command()
@click.argument("file")
@study_directory_option
@ray_address_option
@click.option("--dry-run", is_flag=True, help="Print the estimated resources, then stop.")
@allow_import_option
@print_output
def study(file: str, **options: Any) -> Output:
    """Train a grid of environments, seeds and variants on Ray. Run it again to resume."""
    result = dqn_tf.run_study(file, **options)
    status_counts = Counter(run.status for run in result.runs)
    rows = {
        "study": result.study,
        "runs": ", ".join(f"{count} {status}" for status, count in status_counts.items()),
    }
    if options["dry_run"]:
        rows |= {
            "frames": f"{result.frames:,}",
            "time": f"roughly {result.core_hours:,.1f} core-hours on an AVX2 CPU, plus evaluations",
            "memory": f"up to {result.memory_bytes / 1e9:.1f} GB per run",
            "disk": f"{result.disk_bytes / 1e9:,.1f} GB",
        }
    else:
        rows["next"] = format_command("dqn-tf", "report", result.study)
    return Output(asdict(result), format_table(rows), exit_status=min(status_counts["failed"], 1))
