"""Says where and how a run was made, and puts its figures into a Markdown page."""

import contextlib
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from .rig import Failure, run

BEGIN = "<!-- bench/compare --page writes from here -->\n"
END = "<!-- to here -->\n"
VERSION_COMMANDS = {
    "UCX": ["ucx_info", "-v"],
    "libfabric": ["fi_info", "--version"],
    "iperf3": ["iperf3", "--version"],
    "perftest": ["sh", "-c", "ib_write_bw --version || true"],  # its status is 1
    "rsync": ["rsync", "--version"],
}


def version(command: Sequence[str]) -> str:
    with contextlib.suppress(Failure):
        if found := re.search(r"\d+(\.\d+)+", run(command)):
            return found[0]
    return "(not found)"


def host() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts = [f"{os.cpu_count()} CPUs ({model[1] if model else platform.machine()})"]
    with contextlib.suppress(OSError):
        facts.append(platform.freedesktop_os_release()["PRETTY_NAME"])
    with contextlib.suppress(OSError):
        control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
        facts.append(f"TCP with {control}")
    return ", ".join(facts)


def describe_run(command: str) -> dict[str, str]:
    rivals = (f"{name} {version(asking)}" for name, asking in VERSION_COMMANDS.items())
    return {"command": f"`{command}`", "host": host(), "rivals": ", ".join(rivals)}


def surroundings(page: Path) -> tuple[str, str]:
    """The page's text before the figures, and after them."""
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise Failure(f"{page} needs a line '{BEGIN.strip()}', and then a line '{END.strip()}'")
    return before + BEGIN, END + after


def write(page: Path, about: dict[str, str], tables: str, plot: str) -> None:
    """The plot goes beside the page, under the same name."""
    before, after = surroundings(page)
    svg = page.with_suffix(".svg")
    facts = "".join(f"| {name} | {fact} |\n" for name, fact in about.items())
    image = f"![Each row's ratio to what it is compared with]({svg.name})\n"
    figures = "\n".join(["", "| | |\n|---|---|\n" + facts, image, tables, ""])
    page.write_text(before + figures + after, encoding="utf-8")
    svg.write_text(plot, encoding="utf-8")
