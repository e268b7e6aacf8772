"""`tileprof device` and `tileprof cache`."""

import json
from collections.abc import Mapping
from pathlib import Path

import click

from ..ops.hardware.targets import MIB
from ..reports.terminal.progress import counted
from .option_types import CACHE_DIR, CACHE_LIMIT, names

_format = click.option(
    "--format", "form", type=names("table", "json"), default="table", help="What to print. [table]"
)


def _show(form: str, facts: Mapping[str, object], lines: Mapping[str, str]) -> None:
    if form == "json":
        click.echo(json.dumps(facts))
        return
    width = max(map(len, lines))
    for name, line in lines.items():
        click.echo(f"{name:{width}}  {line}")


@click.command()
@click.argument("number", type=click.IntRange(0, 9999), default=0)
@_format
def device(number: int, form: str) -> None:
    """Show the GPU that kernels run on, or the one with this NUMBER."""
    from ..profiles.device import find_device
    from ..profiles.measure.sensors import Sensors

    gpu = find_device(number)
    now = Sensors(gpu.uuid).read().sm_mhz
    facts = {**vars(gpu), "arch": gpu.arch, "sm_mhz_now": now, "driver": gpu.driver_version}
    lines = {
        "Name": f"{gpu.name} ({gpu.arch})",
        "Id": gpu.id,
        "SMs": str(gpu.sms),
        "L2": f"{gpu.l2_bytes / MIB:g} MiB",
        "Shared memory": f"{gpu.shared_bytes:,} bytes a block, opt-in",
        "Memory": f"{gpu.memory_bytes / 2**30:.1f} GiB at {gpu.memory_gbps:,} GB/s peak",
        "SM clock": f"{gpu.sm_mhz} MHz peak" + (f", {now} MHz now" if now else ""),
        "Memory clock": f"{gpu.memory_mhz} MHz",
        "Driver": f"{gpu.driver_version} (CUDA {gpu.cuda_version})".strip(),
    }
    _show(form, facts, lines)


@click.command(params=[CACHE_DIR, CACHE_LIMIT])
@click.argument("action", type=names("show", "clear"), default="show", metavar="[show|clear]")
@click.option("--clear", is_flag=True, help="The same as `tileprof cache clear`.")
@_format
def cache(
    action: str, clear: bool, cache_dir: Path | None, cache_limit: int | None, form: str
) -> None:
    """Show or clear the cache of built kernels."""
    from ..profiles.build.cache import Cache

    store = Cache(cache_dir, cache_limit)
    store.trim()
    if clear or action == "clear":
        before = store.usage()
        store.clear()
        click.echo(
            f"Removed {counted(before.kernels, 'kernel')}, {before.bytes / MIB:.1f} MiB.", err=True
        )
    usage = store.usage()
    lines = {
        "Folder": str(store.folder),
        "Kernels": f"{usage.kernels:,}",
        "Size": f"{usage.bytes / MIB:.1f} MiB",
        "Limit": f"{store.limit / MIB:.1f} MiB of kernels",
    }
    _show(form, {"folder": str(store.folder), **usage._asdict(), "limit": store.limit}, lines)
